//! Walks a JSON text beside its schema, to find what can be converted and what is wrong.

use std::borrow::Cow;

use tandem_mcp_core::json::{Kind, Node, Outline};

use super::edit::{self, Edit};
use super::rules::{Rule, Rules};
use super::wording::{self, Path};

/// Several problems in one answer save a model round trips; more only bury the first.
const MAX_PROBLEMS: usize = 8;
/// Schemas entered at once: JSON's 128 levels, each behind a union and a reference.
const MAX_DEPTH: usize = 3 * 128;
/// Unions within unions multiply the work, so it is capped in proportion to the input.
const STEPS_PER_BYTE: usize = 64;
const BASE_STEPS: usize = 100_000;
/// A value that no field accepts.
const SPOILER: &str = r#"[{"":[[],{}]},false]"#;

#[derive(Default)]
pub(super) struct Findings {
    /// Whether decoding would pass over a key that was meant for a field.
    pub(super) drops_a_key: bool,
    /// Whether an object has an unknown key and lacks a field, which that key may be an alias of.
    pub(super) may_have_alias: bool,
    problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aliases {
    Keep,
    /// Puts something that no field accepts under each key that may be an alias. A type that still
    /// reads the text has passed over all of those keys.
    Spoil,
}

/// Reviews `json`, and gives it back changed if something was converted.
pub(super) fn review(
    json: &str,
    outline: &Outline,
    rules: &Rules,
    aliases: Aliases,
) -> Result<(Findings, Option<String>), String> {
    let steps = json.len().saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS);
    let (mut review, mut notes) = (Review { rules, aliases, depth: 0, steps }, Notes::default());
    review.visit(outline.root(), rules.root(), &Path::Root, &mut notes);
    if review.steps == 0 {
        return Err("the input is nested too deeply to be checked; send a flatter one".into());
    }
    Ok((notes.findings, edit::apply(json, notes.edits)))
}

/// Whether two names differ at most in case and separators, as `max_depth` and `maxDepth` do.
pub(crate) fn is_respelling(key: &str, name: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase)
    }
    letters(key).eq(letters(name))
}

impl Findings {
    pub(super) fn explanation(&self) -> Option<String> {
        (!self.problems.is_empty()).then(|| self.problems.join("; "))
    }

    fn absorb(&mut self, other: Self) {
        self.drops_a_key |= other.drops_a_key;
        self.may_have_alias |= other.may_have_alias;
        self.problems.extend(other.problems);
        self.problems.truncate(MAX_PROBLEMS);
    }
}

/// What has been found in one text.
#[derive(Default)]
struct Notes<'a> {
    findings: Findings,
    edits: Vec<Edit<'a>>,
}

impl Notes<'_> {
    fn report(&mut self, problem: impl FnOnce() -> String) {
        if self.findings.problems.len() < MAX_PROBLEMS {
            self.findings.problems.push(problem());
        }
    }
}

struct Review<'r> {
    rules: &'r Rules,
    aliases: Aliases,
    depth: usize,
    steps: usize,
}

impl Review<'_> {
    /// Converts the value if the rule has no place for it as it is, and looks inside.
    fn visit<'a>(&mut self, value: Node<'a>, rule: &Rule, path: &Path, out: &mut Notes<'a>) {
        if self.admits(value, rule) {
            return self.inspect(value, rule, path, out);
        }
        match self.convert(value, rule, path, &mut out.findings) {
            Some(converted) => out.edits.push(Edit::replace(value, converted)),
            None => out.report(|| wording::mismatch(path, value, rule, self.rules)),
        }
    }

    /// The JSON inside a string (`"10"`, `"true"`, `"[1, 2]"`), or the integer that `30.0` stands
    /// for, if the rule has a place for that.
    fn convert<'a>(
        &mut self,
        value: Node<'a>,
        rule: &Rule,
        path: &Path,
        findings: &mut Findings,
    ) -> Option<Cow<'a, str>> {
        let json = value.text().or_else(|| {
            let whole = value.whole().filter(|_| value.kind() == Kind::Number)?;
            Some(whole.to_string().into())
        })?;
        self.spend(json.len());
        let outline = Outline::of(&json).ok().filter(|inner| inner.repeated_key().is_none())?;
        let inner = Some(outline.root()).filter(|inner| inner.kind() != Kind::String)?;
        if !self.admits(inner, rule) {
            return self.convert(inner, rule, path, findings).map(|it| it.into_owned().into());
        }
        let mut inside = Notes::default();
        self.inspect(inner, rule, path, &mut inside);
        findings.absorb(inside.findings);
        Some(edit::apply(&json, inside.edits).map_or(json, Cow::Owned))
    }

    /// Whether the rule has a place for this kind of value, without looking inside it.
    fn admits(&mut self, value: Node, rule: &Rule) -> bool {
        self.step(rule.steps_for(value), |this| {
            rule.allows(value)
                && this.rules.parts(rule).all(|part| this.admits(value, part))
                && (rule.alternatives.is_empty()
                    || rule.alternatives.iter().any(|it| this.admits(value, it)))
        })
    }

    fn inspect<'a>(&mut self, value: Node<'a>, rule: &Rule, path: &Path, out: &mut Notes<'a>) {
        self.step(rule.steps_for(value), |this| {
            if !rule.within_limits(value) {
                out.report(|| wording::out_of_limits(path, rule, this.rules));
            }
            match value.kind() {
                Kind::Array => this.inspect_items(value, rule, path, out),
                Kind::Object => this.inspect_fields(value, rule, path, out),
                _ => {}
            }
            for part in this.rules.parts(rule) {
                this.inspect(value, part, path, out);
            }
            if !rule.alternatives.is_empty() {
                this.choose(value, rule, path, out);
            }
        });
    }

    fn inspect_items<'a>(&mut self, array: Node<'a>, of: &Rule, path: &Path, out: &mut Notes<'a>) {
        let rules = of.first_items.iter().chain(of.items.as_deref().into_iter().cycle());
        for (index, (item, rule)) in array.children().zip(rules).enumerate() {
            self.visit(item, rule, &Path::Item(path, index), out);
        }
    }

    fn inspect_fields<'a>(
        &mut self,
        object: Node<'a>,
        of: &Rule,
        path: &Path,
        out: &mut Notes<'a>,
    ) {
        let other_fields = of.other_fields.as_deref().filter(|rule| !rule.allows_nothing());
        let mut unknown = Vec::new();
        for (key, value) in object.members() {
            self.spend(1);
            let name = key.text().unwrap_or_default();
            let property = of.properties.get(&*name);
            // These are ways of saying "nothing", wherever an optional field has no place for them.
            let is_left_out = matches!(value.json(), "null" | r#""""#)
                && !of.required.iter().any(|required| *required == name)
                && property.is_some_and(|rule| !self.admits(value, rule));
            match property.or(other_fields) {
                _ if is_left_out => out.edits.push(Edit::remove(key, value)),
                Some(rule) => self.visit(value, rule, &Path::Field(path, &name), out),
                None => unknown.push((key, value)),
            }
        }
        let respelled = self.inspect_unknown(&unknown, object, of, path, out);
        for name in &of.required {
            if object.get(name).is_none() && !respelled.contains(&name) {
                let rule = of.properties.get(name);
                out.report(|| wording::missing(&Path::Field(path, name), rule, self.rules));
            }
        }
    }

    /// Gives the fields that some of the `unknown` members were meant for.
    fn inspect_unknown<'a, 'r>(
        &self,
        unknown: &[(Node<'a>, Node<'a>)],
        object: Node,
        of: &'r Rule,
        path: &Path,
        out: &mut Notes<'a>,
    ) -> Vec<&'r String> {
        if unknown.is_empty() {
            return Vec::new();
        }
        let fields = of.properties.keys().map(|name| (name, object.get(name).map(Node::kind)));
        let absent: Vec<_> =
            fields.filter(|(_, it)| matches!(it, None | Some(Kind::Null))).collect();
        let lacks_a_field = absent.iter().any(|(_, kind)| kind.is_none());
        let mut respelled = Vec::new();
        for (key, value) in unknown {
            let key = key.text().unwrap_or_default();
            let here = Path::Field(path, &key);
            if let Some((name, _)) = absent.iter().find(|(name, _)| is_respelling(&key, name)) {
                out.findings.drops_a_key = true;
                out.report(|| format!("{here} is unknown: write `{name}`"));
                respelled.push(*name);
            } else if of.other_fields.is_some() {
                out.report(|| wording::unknown(&here, of));
            } else if lacks_a_field {
                out.findings.may_have_alias = true;
                if self.aliases == Aliases::Spoil {
                    out.edits.push(Edit::replace(*value, SPOILER));
                }
            }
        }
        respelled
    }

    /// Follows the alternative that fits best: as it is, else once converted, else most nearly.
    fn choose<'a>(&mut self, value: Node<'a>, union: &Rule, path: &Path, out: &mut Notes<'a>) {
        let distance = |trial: &Notes| (trial.findings.problems.len(), !trial.edits.is_empty());
        let mut best: Option<Notes> = None;
        self.spend(value.children().count());
        for alternative in &union.alternatives {
            if !self.admits(value, alternative) || is_other_variant(value, alternative) {
                continue;
            }
            let mut trial = Notes::default();
            self.inspect(value, alternative, path, &mut trial);
            out.findings.may_have_alias |= trial.findings.may_have_alias;
            if distance(&trial) == (0, false) {
                return;
            }
            if best.as_ref().is_none_or(|best| distance(&trial) < distance(best)) {
                best = Some(trial);
            }
        }
        let Some(best) = best else {
            return out.report(|| wording::out_of_limits(path, union, self.rules));
        };
        out.edits.extend(best.edits);
        out.findings.absorb(best.findings);
    }

    /// Runs `work` if the budget allows. Once it is spent, the whole review fails.
    fn step<T: Default>(&mut self, cost: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        self.spend(if self.depth < MAX_DEPTH { cost } else { usize::MAX });
        if self.steps == 0 {
            return T::default();
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn spend(&mut self, steps: usize) {
        self.steps = self.steps.saturating_sub(steps);
    }
}

/// Whether an object's tag, or its only key, says that it is another variant of an enum.
fn is_other_variant(value: Node, variant: &Rule) -> bool {
    let is_wrapper = variant.properties.len() == 1
        && variant.other_fields.as_ref().is_some_and(|rule| rule.allows_nothing());
    value.kind() == Kind::Object
        && variant.required.iter().any(|name| match variant.tag(name) {
            Some(tag) => value.get(name).is_none_or(|given| given.canonical() != tag),
            None => is_wrapper && value.get(name).is_none(),
        })
}
