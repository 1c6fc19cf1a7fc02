//! A server's schema for a tool's output, which may be meant to do harm.

use std::collections::HashMap;
use std::sync::OnceLock;

use jsonschema::json::{Json, JsonText};
use jsonschema::{Draft, Keyword, ReferencingError, Registry, ValidationError, Validator, uri};
use jsonschema_graph::{Edge, Position, SchemaGraph};
use serde_json::Value;
use tandem_mcp_core::RawJson;

/// It is read as a tree, which can take 100 times its text.
const MOST_BYTES: usize = 1 << 20;
/// The validator recurses once for each of these at each level of the output, and has no limit of
/// its own. Too many would overflow the stack, which ends the process.
const LONGEST_CHAIN: usize = 24;
/// To report a failed union, the validator gathers every flaw on every way through it, which can be
/// exponentially many. So no flaw is sought under unions, nor where passing one could cause a flaw.
const UNSEARCHED: [&str; 5] = ["anyOf", "oneOf", "not", "if", "contains"];

pub(crate) struct OutputSchema {
    text: RawJson,
    judge: Validator<JsonText>,
    /// Finds the place of a flaw, once there is one.
    finder: OnceLock<Option<Validator<JsonText>>>,
}

type Node<'i> = <JsonText as Json>::Node<'i>;

impl OutputSchema {
    pub(crate) fn compile(text: &RawJson) -> Result<Self, String> {
        if text.get().len() > MOST_BYTES {
            return Err(format!("it is larger than {} MiB", MOST_BYTES >> 20));
        }
        let schema: Value = text.decode().map_err(|error| error.to_string())?;
        let judge = build(&schema, &[])?;
        let chain = longest_chain(&schema).map_err(|error| error.to_string())?;
        if chain.ok_or("its dynamic references lead across resources")? > LONGEST_CHAIN {
            return Err(format!("more than {LONGEST_CHAIN} of its parts lead on to one another"));
        }
        Ok(Self { text: text.clone(), judge, finder: OnceLock::new() })
    }

    /// The error names the place and the rule, never the value.
    pub(crate) fn check(&self, output: Option<&str>) -> Result<(), String> {
        let text = output.unwrap_or("null").as_bytes();
        let document = JsonText::parse(text).map_err(|error| error.to_string())?;
        match output {
            _ if self.judge.is_valid(document.root()) => Ok(()),
            Some(_) => Err(self.flaw_in(document.root())),
            None => Err("it has no structured content".to_owned()),
        }
    }

    fn flaw_in(&self, output: Node<'_>) -> String {
        let finder = self.finder.get_or_init(|| build(&self.text.decode().ok()?, &UNSEARCHED).ok());
        match finder.as_ref().and_then(|finder| finder.validate(output).err()) {
            Some(flaw) => {
                let (place, rule) = (flaw.instance_path().to_string(), flaw.masked().to_string());
                format!("at \"{place:.200}\": {rule:.1000}")
            }
            None => format!("it breaks a rule under one of {UNSEARCHED:?}"),
        }
    }
}

/// Never follows a `$ref` out of the schema, whichever features of jsonschema are on.
fn build(schema: &Value, ignored: &[&str]) -> Result<Validator<JsonText>, String> {
    let mut options = jsonschema::options_for().offline();
    for &keyword in ignored {
        options = options.with_keyword(keyword, |_, _, _| Ok(Box::new(Ignored)));
    }
    options.build(schema).map_err(|error| format!("{:.1000}", error.to_string()))
}

struct Ignored;

impl<'i> Keyword<'i, JsonText> for Ignored {
    fn validate(&self, _: Node<'i>) -> Result<(), ValidationError<'i>> {
        Ok(())
    }

    fn is_valid(&self, _: Node<'i>) -> bool {
        true
    }
}

/// The most subschemas that apply one within another to the same value, as `$ref` and `anyOf` do.
///
/// `None` where a reference may lead elsewhere than the graph shows, depending on the way to it.
fn longest_chain(schema: &Value) -> Result<Option<usize>, ReferencingError> {
    const BASE: &str = "json-schema:///";
    let draft = Draft::default().detect(schema);
    let registry = Registry::new().draft(draft).add(BASE, schema)?.prepare()?;
    let graph = SchemaGraph::build(registry.resolver(uri::from_str(BASE)?).lookup("")?)?;
    let home = graph.node(graph.root()).resource();
    if has_dynamic_anchor(schema) && graph.nodes().any(|node| graph.node(node).resource() != home) {
        return Ok(None);
    }

    let stays = |edge: &Edge<'_>| edge.position == Position::Instance;
    let cycles = graph.components_by(stays);
    let mut nodes: Vec<_> = graph.nodes().collect();
    // Each then comes after those that it leads to, and a cycle counts once in full.
    nodes.sort_by_key(|&node| cycles.of(node));
    let mut chains = HashMap::new();
    for node in nodes {
        let cycle = cycles.of(node);
        let edges = graph.edges(node).iter().filter(|edge| stays(edge));
        let onward = edges.map(|edge| cycles.of(edge.target)).filter(|&next| next != cycle);
        let chain =
            cycles.members(cycle).len() + onward.map(|next| chains[&next]).max().unwrap_or(0);
        chains.insert(cycle, chain.max(chains.get(&cycle).copied().unwrap_or(0)));
    }
    Ok(chains.into_values().max())
}

fn has_dynamic_anchor(schema: &Value) -> bool {
    let text = schema.to_string();
    [r#""$dynamicAnchor":"#, r#""$recursiveAnchor":"#].iter().any(|key| text.contains(key))
}
