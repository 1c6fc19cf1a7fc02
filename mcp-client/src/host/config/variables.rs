//! `${X}`, `${env:X}`, `${X:-default}` and `${input:id}`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::fields::{Field, Fields};

pub(super) struct Variables<'a> {
    given: &'a dyn Fn(&str) -> Option<String>,
    /// What editors define, and the defaults of the file's own `inputs`.
    fallbacks: HashMap<String, String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(given: &'a dyn Fn(&str) -> Option<String>, file: Option<&Path>) -> Self {
        let folders =
            [("userHome", std::env::home_dir()), ("workspaceFolder", file.and_then(workspace))];
        let named = |(name, folder): (&str, Option<PathBuf>)| {
            Some((name.to_owned(), folder?.to_str()?.to_owned()))
        };
        Self { given, fallbacks: folders.into_iter().filter_map(named).collect() }
    }

    pub(super) fn take_defaults(&mut self, root: &Fields<'_>) {
        let default = |input: Field<'_>| {
            let text = |names| input.object().ok()?.get(names).ok()??.text().ok();
            Some((format!("input:{}", text(&["id"])?), text(&["default"])?.to_owned()))
        };
        let inputs = root.all(&["inputs"]).filter_map(|inputs| inputs.list().ok()).flatten();
        self.fallbacks.extend(inputs.filter_map(default));
    }

    /// A value is never expanded in turn. `$${` stands for `${`.
    pub(super) fn expand(&self, mut text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                text = rest;
                continue;
            }
            let (variable, after) =
                rest.split_once('}').ok_or("has a `${` that is never closed")?;
            if variable.contains("${") {
                return Err("has a variable within a variable, which is not expanded".to_owned());
            }
            expanded.push_str(&self.value(variable)?);
            text = after;
        }
        Ok(expanded + text)
    }

    fn value(&self, variable: &str) -> Result<String, String> {
        let (name, default) = variable
            .split_once(":-")
            .map_or((variable, None), |(name, default)| (name, Some(default)));
        let name = name.trim().trim_start_matches("env:");
        let value = (self.given)(name)
            .or_else(|| std::env::var(name).ok())
            .or_else(|| self.fallbacks.get(name).cloned());
        match (value, default, name.strip_prefix("input:")) {
            (Some(value), None, _) => Ok(value),
            (value, Some(default), _) => {
                Ok(value.filter(|value| !value.is_empty()).unwrap_or_else(|| default.to_owned()))
            }
            (None, None, Some(id)) => Err(format!("needs the input `{id}`, which was not given")),
            (None, None, None) => Err(format!("needs the variable `{name}`, which is not set")),
        }
    }
}

/// The file's folder, or the one above for an editor's own, such as `.vscode`.
fn workspace(file: &Path) -> Option<PathBuf> {
    let mut folder = std::path::absolute(file).ok()?;
    folder.pop();
    if [".vscode", ".cursor"].iter().any(|editor| folder.ends_with(editor)) {
        folder.pop();
    }
    Some(folder)
}
