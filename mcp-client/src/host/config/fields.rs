//! Typed access to a parsed file, with errors that give the field and its place.

use std::fmt::Display;

use jsonc_parser::ast::{Object, Value};
use jsonc_parser::common::Ranged;

use crate::host::file::position;

/// An object of the file.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    file: &'a str,
    object: &'a Object<'a>,
}

/// A value of the file, under the key that leads to it.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    file: &'a str,
    pub(super) name: &'a str,
    value: &'a Value<'a>,
}

/// One spelling for `serverUrl`, `server_url` and `Server-URL`.
pub(super) fn folded(word: &str) -> String {
    word.replace(['_', '-', ' '], "").to_lowercase()
}

impl<'a> Fields<'a> {
    pub(super) fn new(file: &'a str, object: &'a Object<'a>) -> Self {
        Self { file, object }
    }

    /// The members that are not null.
    pub(super) fn iter(self) -> impl Iterator<Item = Field<'a>> {
        let members = self.object.properties.iter();
        members.filter(|member| member.value.as_null_keyword().is_none()).map(move |member| Field {
            file: self.file,
            name: member.name.as_str(),
            value: &member.value,
        })
    }

    /// The members with any of these [`folded`] names.
    pub(super) fn all(self, names: &'static [&str]) -> impl Iterator<Item = Field<'a>> {
        self.iter().filter(|field| names.contains(&folded(field.name).as_str()))
    }

    /// The only member with one of these [`folded`] names.
    pub(super) fn get(self, names: &'static [&str]) -> Result<Option<Field<'a>>, String> {
        let mut found = self.all(names);
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => Err(second.conflict(first)),
            (first, _) => Ok(first),
        }
    }
}

impl<'a> Field<'a> {
    /// A string, or a number or a boolean as it was typed.
    pub(super) fn text(self) -> Result<&'a str, String> {
        match self.value {
            Value::StringLit(text) => Ok(&text.value),
            Value::NumberLit(number) => Ok(number.value),
            Value::BooleanLit(flag) => Ok(if flag.value { "true" } else { "false" }),
            _ => Err(self.problem("must be a string")),
        }
    }

    pub(super) fn flag(self) -> Result<bool, String> {
        let flag = self.text().ok().and_then(|text| folded(text).parse().ok());
        flag.ok_or_else(|| self.problem("must be true or false"))
    }

    pub(super) fn list(self) -> Result<impl Iterator<Item = Self>, String> {
        let list = self.value.as_array();
        let list = list.ok_or_else(|| self.problem(r#"must be a list, such as ["a", "b"]"#))?;
        Ok(list.elements.iter().map(move |value| Self { value, ..self }))
    }

    pub(super) fn object(self) -> Result<Fields<'a>, String> {
        let object = self.value.as_object().ok_or_else(|| self.problem("must be an object"))?;
        Ok(Fields::new(self.file, object))
    }

    pub(super) fn conflict(self, other: Self) -> String {
        self.problem(format_args!("cannot stand beside `{}`; keep one of them", other.name))
    }

    pub(super) fn problem(self, problem: impl Display) -> String {
        format!("`{}` at {} {problem}", self.name, position(self.file, self.value.start()))
    }
}
