//! From the bytes of a YAML or JSON file to its documents, read by kubectl's rules.

use std::{
    fmt,
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::{Map, Value, value::RawValue};
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

const MAX_MIB: usize = 128;
const MAX_BYTES: usize = MAX_MIB << 20;
/// The schemas in CRDs reach about half of this.
const MAX_DEPTH: usize = 100;
const MAX_ALIASED_NODES: usize = 1_000_000;
const MAX_CAUSE_CHARS: usize = 300;

/// A document, or an item of a List.
pub struct Document {
    /// `file:line`.
    pub origin: String,
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub json: Box<RawValue>,
}

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// The documents of a file that are not empty.
pub fn read(path: &Path, duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Document>> {
    let file = name(path);
    let text = text(path).with_context(|| file.clone())?;
    // kubectl reads YAML 1.1, in which `yes` is true and `0644` is octal.
    let options = serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        strict_booleans: false,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        // The file's size bounds everything but nesting and aliases.
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_events: MAX_ALIASED_NODES,
            max_documents: usize::MAX,
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_anchors: usize::MAX,
            max_aliases: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_NODES },
    };
    let trees: Vec<Spanned<Tree>> = serde_saphyr::from_str_multiple_with_options::<Spanned<Tree>, _>(&text, options)
        .map_err(|error| unreadable(&file, &text, &error))?;
    let mut documents = Vec::new();
    for tree in trees {
        unpack(tree, &file, &mut documents);
    }
    Ok(documents)
}

fn text(path: &Path) -> Result<String> {
    let bytes: Box<dyn Read> = if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    let mut text = String::new();
    decoded.take(MAX_BYTES as u64 + 1).read_to_string(&mut text)?;
    ensure!(text.len() <= MAX_BYTES, "is larger than the limit of {MAX_MIB} MiB: split it");
    Ok(text)
}

fn unreadable(file: &str, text: &str, error: &serde_saphyr::Error) -> anyhow::Error {
    let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
    let cause = match error.budget_breach() {
        Some(_) => format!("nests more than {MAX_DEPTH} deep, or its aliases expand too far"),
        None => error.render_with_formatter(&UserMessageFormatter).chars().take(MAX_CAUSE_CHARS).collect(),
    };
    // It comes with text copied from a web page, and looks like any other space.
    let pasted = text.lines().position(|line| line.contains('\u{a0}'));
    let hint = pasted.map(|index| format!("; line {} holds a non-breaking space", index + 1)).unwrap_or_default();
    anyhow!("{file}{line}: {cause}{hint}")
}

fn unpack(Spanned { value: tree, referenced, .. }: Spanned<Tree>, file: &str, documents: &mut Vec<Document>) {
    let Tree { api_version, kind, json, items } = tree;
    let Some(item_kind) = kind.as_deref().and_then(|kind| kind.strip_suffix("List")) else {
        return documents.push(Document { origin: format!("{file}:{}", referenced.line()), api_version, kind, json });
    };
    for mut item in items {
        // The API server does not repeat the type in the items of a PodList.
        if item.value.kind.is_none() && !item_kind.is_empty() {
            item.value.kind = Some(item_kind.to_owned());
            item.value.api_version.clone_from(&api_version);
        }
        unpack(item, file, documents);
    }
}

/// Each item turns into compact text as soon as it is read: a whole List as a `Value` takes many times the memory.
struct Tree {
    api_version: Option<String>,
    kind: Option<String>,
    json: Box<RawValue>,
    items: Vec<Spanned<Tree>>,
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let (mut fields, mut items) = (Map::new(), Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            let value = if key == "items" {
                items = map.next_value::<Option<_>>()?.unwrap_or_default();
                Value::Null
            } else {
                map.next_value()?
            };
            fields.insert(key, value);
        }
        let text = |name: &str| fields.get(name).and_then(Value::as_str).map(str::to_owned);
        let json = serde_json::value::to_raw_value(&fields).map_err(A::Error::custom)?;
        Ok(Tree { api_version: text("apiVersion"), kind: text("kind"), json, items })
    }
}
