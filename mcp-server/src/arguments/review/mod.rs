//! Walks a JSON text beside its schema, to find what can be converted and what is wrong.

mod fields;

use std::borrow::Cow;

use tandem_mcp_core::json::{Kind, Node, Outline};

pub(crate) use self::fields::is_respelling;
use super::edit::{self, Edit};
use super::rules::{Rule, Rules, steps_to_read};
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
    /// Whether decoding could succeed with the wrong values: by passing over a key that was meant
    /// for a field, or by filling a struct from an array.
    pub(super) is_misread: bool,
    /// Whether more has been changed than leaving out a null that has no default.
    pub(super) converts: bool,
    /// Whether an object has an unknown key and lacks a field, which that key may be an alias of.
    pub(super) may_have_alias: bool,
    problems: Vec<String>,
}

/// The values to replace with something that no field accepts. A type that still reads the text
/// has passed over all of them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spoil {
    Nothing,
    /// Those under a key that may be an alias.
    Aliases,
    /// Those that break their rule.
    Misfits,
}

/// Reviews `json`, and gives it back changed if something was converted.
pub(super) fn review(
    json: &str,
    outline: &Outline,
    rules: &Rules,
    spoil: Spoil,
) -> Result<(Findings, Option<String>), String> {
    let steps = json.len().saturating_mul(STEPS_PER_BYTE).saturating_add(BASE_STEPS);
    let run = |is_worded| {
        let mut review = Review { rules, whole: rules.root(), spoil, is_worded, depth: 0, steps };
        let mut notes = Notes::default();
        review.visit(outline.root(), rules.root(), &Path::Root, &mut notes);
        let too_deep = "the input is nested too deeply to be checked; send a flatter one";
        if review.steps == 0 { Err(too_deep) } else { Ok(notes) }
    };
    let mut notes = run(false)?;
    if spoil == Spoil::Nothing && !notes.findings.problems.is_empty() {
        notes = run(true)?;
    }
    Ok((notes.findings, edit::apply(json, notes.edits)))
}

impl Findings {
    pub(super) fn explanation(&self) -> Option<String> {
        (!self.problems.is_empty()).then(|| self.problems.join("; "))
    }

    fn absorb(&mut self, other: Self) {
        self.is_misread |= other.is_misread;
        self.converts |= other.converts;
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

struct Review<'r> {
    rules: &'r Rules,
    /// The rule of the value being visited, with all its parts and alternatives.
    whole: &'r Rule,
    spoil: Spoil,
    /// Off at first, as good input too has problems with each alternative that it is not.
    is_worded: bool,
    depth: usize,
    steps: usize,
}

impl<'r> Review<'r> {
    /// Converts the value if the rule has no place for it as it is, and looks inside.
    fn visit<'a>(&mut self, value: Node<'a>, rule: &'r Rule, path: &Path, out: &mut Notes<'a>) {
        let outer = std::mem::replace(&mut self.whole, rule);
        if self.admits(value, rule) {
            self.inspect(value, rule, path, out);
        } else if let Some(converted) = self.convert(value, rule, path, &mut out.findings) {
            out.findings.converts = true;
            out.edits.push(Edit::replace(value, converted));
        } else {
            // Inside a tagged enum or a flattened struct, serde fills fields by position.
            out.findings.is_misread |= value.kind() == Kind::Array
                && Outline::of("{}").is_ok_and(|object| self.admits(object.root(), rule));
            self.spoil(Spoil::Misfits, value, out);
            self.report(out, || wording::mismatch(path, value, rule, self.rules));
        }
        self.whole = outer;
    }

    /// The JSON inside a string (`"10"`, `"true"`, `"[1, 2]"`), or the integer that `30.0` stands
    /// for, if the rule has a place for that.
    fn convert<'a>(
        &mut self,
        value: Node<'a>,
        rule: &'r Rule,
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

    fn inspect<'a>(&mut self, value: Node<'a>, rule: &'r Rule, path: &Path, out: &mut Notes<'a>) {
        self.step(rule.steps_for(value), |this| {
            if !rule.within_limits(value) {
                this.spoil(Spoil::Misfits, value, out);
                this.report(out, || wording::out_of_limits(path, rule, this.rules));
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

    fn inspect_items<'a>(
        &mut self,
        array: Node<'a>,
        of: &'r Rule,
        path: &Path,
        out: &mut Notes<'a>,
    ) {
        let rules = of.first_items.iter().chain(of.items.as_deref().into_iter().cycle());
        for (index, (item, rule)) in array.children().zip(rules).enumerate() {
            self.visit(item, rule, &Path::Item(path, index), out);
        }
    }

    /// Follows the alternative that fits best: as it is, else once converted, else most nearly.
    fn choose<'a>(&mut self, value: Node<'a>, union: &'r Rule, path: &Path, out: &mut Notes<'a>) {
        let distance = |trial: &Notes| (trial.findings.problems.len(), !trial.edits.is_empty());
        let mut best: Option<Notes> = None;
        if value.kind() == Kind::Object {
            self.spend(steps_to_read_keys(value));
        }
        for alternative in &union.alternatives {
            if !self.admits(value, alternative) || self.is_other_variant(value, alternative) {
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
            self.spoil(Spoil::Misfits, value, out);
            return self.report(out, || wording::out_of_limits(path, union, self.rules));
        };
        out.edits.extend(best.edits);
        out.findings.absorb(best.findings);
    }

    /// Whether an object's tag, or its only key, says that it is another variant of an enum.
    fn is_other_variant(&mut self, value: Node, variant: &Rule) -> bool {
        let is_wrapper = variant.properties.len() == 1
            && variant.other_fields.as_ref().is_some_and(|rule| rule.allows_nothing());
        value.kind() == Kind::Object
            && variant.required.iter().any(|name| match variant.tag(name) {
                Some(tag) => value.get(name).is_none_or(|given| {
                    self.step(steps_to_read(given), |_| given.canonical() != tag)
                }),
                None => is_wrapper && value.get(name).is_none(),
            })
    }

    fn report(&self, out: &mut Notes, problem: impl FnOnce() -> String) {
        if out.findings.problems.len() < MAX_PROBLEMS {
            out.findings.problems.push(if self.is_worded { problem() } else { String::new() });
        }
    }

    fn spoil<'a>(&self, sort: Spoil, value: Node<'a>, out: &mut Notes<'a>) {
        if self.spoil == sort {
            out.edits.push(Edit::replace(value, SPOILER));
        }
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

fn steps_to_read_keys(object: Node) -> usize {
    object.members().map(|(key, _)| steps_to_read(key)).sum()
}
