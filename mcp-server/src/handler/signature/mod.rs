//! Joins a function's parameters with their declared names into a schema and a decoder.

mod layout;

use std::sync::OnceLock;

use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use tandem_mcp_core::json::Decoding;
use tandem_mcp_core::{JsonObject, RawJson};

use self::layout::{Field, Layout, is_required};
use super::Arg;
use super::arity::Parameters;
use super::parameter::ParameterRole;
use crate::arguments::{Decoded, Decoder, Tracker, TypeProbe, UnknownKeys};
use crate::execution::holdings::NoRoom;
use crate::schema::{Checks, Derived, Purpose, Shape, encode, marks, properties_in_order};
use crate::state::handle::arguments::with_handles;
use crate::{Call, HandlerError, HandlerResult};

/// How a handler's arguments become its parameters.
pub(super) struct Signature {
    layout: Layout,
    decoder: Decoder,
    /// The schema that clients see.
    listed: RawJson,
    /// What the arguments are decoded into. A derived schema is read for this at the first use.
    shape: OnceLock<Shape>,
    /// See [`Declared::is_half_typed`].
    is_half_typed: bool,
}

/// What a builder was told about the arguments.
#[derive(Default)]
pub(super) struct Declared {
    pub(super) args: Vec<Arg>,
    /// Whether `args` has an entry for each parameter, rather than for each argument.
    pub(super) per_parameter: bool,
    /// A schema to use instead of a derived one.
    pub(super) written: Option<(RawJson, Checks)>,
    /// Whether the schema forbids the arguments that it does not name.
    pub(super) deny_unknown: bool,
    /// Whether the handler is a tool that is marked as destructive.
    pub(super) is_destructive: bool,
    /// Whether a user may still be typing the values, as a completer's are. An optional argument
    /// that is invalid then counts as left out.
    pub(super) is_half_typed: bool,
}

/// One argument as the schema describes it.
pub(super) struct ArgumentSchema {
    pub(super) name: String,
    pub(super) schema: Value,
    pub(super) required: bool,
}

/// A declared argument, with its parameter's position and role.
type Named<'a> = (Arg, usize, &'a ParameterRole);

impl Signature {
    /// Checks the declarations against the parameters' `roles`, and derives the schema unless one
    /// was written by hand.
    pub(super) fn new(roles: &[ParameterRole], mut declared: Declared) -> Result<Self, String> {
        let adjusted = declared.deny_unknown || declared.args.iter().any(Arg::constrains);
        if adjusted && declared.written.is_some() {
            return Err(
                "a hand-written schema is used as it is, so put the constraints in it".into()
            );
        }
        let named = declared.pair_with(roles)?;
        let mut all_arguments =
            roles.iter().enumerate().filter_map(|(position, role)| match role {
                ParameterRole::AllArguments { describe, fields, probe } => {
                    Some((position, describe, *fields, *probe))
                }
                _ => None,
            });
        let whole = all_arguments.next();
        if whole.is_some() && (all_arguments.next().is_some() || !named.is_empty()) {
            return Err("`Args<T>` takes all arguments, so no other parameter can be one".into());
        }
        let layout = match whole {
            Some((position, _, fields, _)) => Layout::Whole(position, fields),
            None => {
                let fields =
                    named.iter().map(|(arg, position, role)| Field::new(arg, *position, role));
                Layout::Named(fields.collect::<Result<_, _>>()?)
            }
        };

        let probe = match whole {
            Some((.., decode)) => TypeProbe::of_document(decode),
            None => probe_named(&named),
        };
        let unknown_keys = declared.unknown_keys(roles);

        // A hand-written schema says nothing about the parameters' types.
        let shape = declared.written.as_ref().map_or_else(OnceLock::new, |_| Shape::UNKNOWN.into());
        let (listed, decoder) = match declared.written {
            Some((schema, checks)) => (schema.clone(), Decoder::new(schema, checks, probe)?),
            None => {
                let derived = match whole {
                    Some((_, describe, ..)) => Derived::new(Purpose::Input, describe)
                        .into_arguments()
                        .map_err(|why| format!("in `Args<T>`, {why}"))?,
                    None => derive_named(&named)?,
                };
                let mut derived = derived.refine(&probe);
                if declared.deny_unknown && derived.is_union() {
                    return Err(
                        "for an enum, put `deny_unknown_fields` into its `#[serde(..)]`".into()
                    );
                }
                if declared.deny_unknown {
                    derived.root.insert("additionalProperties".into(), false.into());
                    derived.checks = derived.checks.max(Checks::Limits);
                }
                let listed = derived.listed();
                let has_marks = listed != derived.root;
                let listed = encode(listed, &layout.names());
                let checked =
                    if has_marks { encode(derived.root, &layout.names()) } else { listed.clone() };
                (listed, Decoder::derived(checked, derived.checks, probe)?)
            }
        };
        let decoder = decoder.with_unknown_keys(unknown_keys);
        Ok(Self { layout, decoder, shape, listed, is_half_typed: declared.is_half_typed })
    }

    /// Decodes the arguments of `call`. The slots of injected parameters stay empty.
    pub(super) fn decode<P: Parameters<Mode, Kinds>, Mode, Kinds>(
        &self,
        call: &Call,
        arguments: &RawJson,
    ) -> HandlerResult<Decoded<P::Slots>> {
        self.reserve_memory(call, arguments)?;
        let abridged = call.request().params.take_abridged();
        let read = |text: &str, tracker: &Tracker| {
            self.layout.read::<P, Mode, Kinds>(&abridged, text, tracker)
        };
        let decode = |arguments: &RawJson| {
            with_handles(call, || {
                self.decoder.decode_with(arguments, read).map_err(invalid_arguments)
            })
        };
        match decode(arguments) {
            Err(_) if self.is_half_typed => {
                decode(&self.without_invalid(arguments, &|trial| decode(trial).is_ok()))
            }
            decoded => decoded,
        }
    }

    /// Removes each optional argument with which `accepts` fails.
    fn without_invalid(&self, arguments: &RawJson, accepts: &dyn Fn(&RawJson) -> bool) -> RawJson {
        let mut kept: JsonObject = arguments.decode().unwrap_or_default();
        let optional = self.arguments().into_iter().filter(|argument| !argument.required);
        let optional = Vec::from_iter(optional.filter_map(|it| kept.remove_entry(&it.name)));
        for (name, value) in optional {
            kept.insert(name.clone(), value);
            if !accepts(&kept.clone().into()) {
                kept.remove(&name);
            }
        }
        kept.into()
    }

    /// Charges the decoded arguments to the server's budget, unless they are too small to matter.
    fn reserve_memory(&self, call: &Call, arguments: &RawJson) -> HandlerResult {
        const SMALL_TREE: usize = 64;
        const SMALL_TYPED: usize = 1024;
        let json = arguments.get();
        if json.len() <= SMALL_TREE {
            return Ok(());
        }
        let shape = *self.shape.get_or_init(|| Shape::of(self.decoder.schema()));
        if shape.decoding == Decoding::Typed && json.len() <= SMALL_TYPED {
            return Ok(());
        }
        call.holdings().reserve_arguments(json, shape).map_err(|why| match why {
            NoRoom::Ever(why) => invalid_arguments(why),
            NoRoom::Now(error) => error.into(),
        })
    }

    /// Returns the schema that clients see.
    pub(super) fn schema(&self) -> &RawJson {
        &self.listed
    }

    /// Returns the arguments in the order of their declaration.
    pub(super) fn arguments(&self) -> Vec<ArgumentSchema> {
        let root = self.decoder.schema().decode().unwrap_or_default();
        let root = Derived { root, checks: Checks::None }.flattened();
        let required = root.get("required").and_then(Value::as_array);
        let describe = |(name, schema): (&String, &Value)| {
            let required = required.is_some_and(|names| names.iter().any(|it| it == name));
            ArgumentSchema { name: name.clone(), schema: schema.clone(), required }
        };
        properties_in_order(&root, &self.layout.names()).into_iter().map(describe).collect()
    }
}

impl Declared {
    /// Names the arguments, unless they have been named or there are none.
    pub(super) fn default_names<'a>(
        &mut self,
        roles: &[ParameterRole],
        names: impl Iterator<Item = &'a str>,
    ) {
        if self.args.is_empty() && roles.iter().any(is_argument) {
            self.args = names.map(Arg::new).collect();
        }
    }

    /// Returns the name of the first argument.
    pub(super) fn first_name(&self, roles: &[ParameterRole]) -> Option<&str> {
        let position = roles.iter().position(is_argument)?;
        self.args.get(if self.per_parameter { position } else { 0 }).map(|arg| arg.name.as_str())
    }

    fn unknown_keys(&self, roles: &[ParameterRole]) -> UnknownKeys {
        let is_raw = |role: &ParameterRole| {
            matches!(role, ParameterRole::Injected { has_raw_arguments: true, .. })
        };
        if !self.is_destructive {
            UnknownKeys::Ignored
        } else if roles.iter().any(is_raw) {
            UnknownKeys::RefusedIfSchemaHasFields
        } else {
            UnknownKeys::Refused
        }
    }

    /// Takes the declared arguments, and pairs each with its parameter.
    fn pair_with<'a>(&mut self, roles: &'a [ParameterRole]) -> Result<Vec<Named<'a>>, String> {
        let mut parameters: Vec<_> = roles.iter().enumerate().collect();
        parameters.retain(|(_, role)| self.per_parameter || is_argument(role));
        if parameters.len() != self.args.len() {
            let (noun, method) =
                if self.per_parameter { ("parameter", "parameters") } else { ("argument", "args") };
            return Err(format!(
                "the handler has {} {noun}(s) and {} name(s) for them; name each with `.{method}([..])`",
                parameters.len(),
                self.args.len(),
            ));
        }

        let mut named: Vec<Named> = Vec::new();
        for (arg, (position, role)) in self.args.drain(..).zip(parameters) {
            if !is_argument(role) {
                if arg.constrains() || arg.fallback.is_some() {
                    return Err(format!("`{}` is no argument, so it takes no options", arg.name));
                }
            } else if named.iter().any(|(other, ..)| other.name == arg.name) {
                return Err(format!("two arguments are named `{}`", arg.name));
            } else {
                named.push((arg, position, role));
            }
        }
        Ok(named)
    }
}

fn invalid_arguments(why: String) -> HandlerError {
    HandlerError::invalid_arguments(format!("Invalid arguments: {why}"))
}

/// Derives the schema of an object that has a property for each argument.
fn derive_named(named: &[Named]) -> Result<Derived, String> {
    let describe = |generator: &mut SchemaGenerator| -> Schema {
        let mut object = json_schema!({"type": "object"});
        let mut properties = JsonObject::new();
        let mut required = Vec::new();
        for (arg, _, role) in named {
            let ParameterRole::Argument { describe, .. } = role else { continue };
            let mut property = describe(generator);
            property.ensure_object().extend(arg.annotations.clone());
            properties.insert(arg.name.clone(), property.to_value());
            required.extend(is_required(arg, role).then_some(&arg.name));
        }
        object.insert("properties".into(), properties.into());
        if !required.is_empty() {
            object.insert("required".into(), json!(required));
        }
        object
    };
    let mut derived = Derived::new(Purpose::Input, &describe);
    for (arg, ..) in named {
        let property = &mut derived.root["properties"][&arg.name];
        let checks = arg.apply(property).map_err(|why| format!("`{}`: {why}", arg.name))?;
        if arg.fallback.as_ref().is_some_and(|fallback| !fallback.is_null()) {
            property[marks::HAS_DEFAULT] = true.into();
        }
        derived.checks = derived.checks.max(checks);
    }
    Ok(derived)
}

fn probe_named(named: &[Named]) -> TypeProbe {
    let parameters = named.iter().filter_map(|(arg, _, role)| match role {
        ParameterRole::Argument { probe, .. } => Some((arg.name.clone(), *probe)),
        _ => None,
    });
    TypeProbe::of_parameters(parameters.collect())
}

fn is_argument(role: &ParameterRole) -> bool {
    matches!(role, ParameterRole::Argument { .. })
}
