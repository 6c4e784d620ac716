//! A manifest's fields, each with its place in the text.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

use crate::manifest::KIND;

pub(super) enum Node {
    Text(String),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
    Other,
}

/// The field that a path names, or else the nearest above it.
pub(super) struct Found<'a> {
    pub key: Option<&'a Spanned<String>>,
    pub value: &'a Spanned<Node>,
    pub is_exact: bool,
}

impl Node {
    pub fn get(&self, name: &str) -> Option<&Spanned<Node>> {
        let Self::Map(fields) = self else { return None };
        fields.iter().find(|(key, _)| key.value == name).map(|(_, value)| value)
    }

    fn is_job(&self) -> bool {
        matches!(self.get("kind"), Some(Spanned { value: Self::Text(kind), .. }) if kind == KIND)
    }
}

/// `path` is as in `spec.sinks[0].from`.
pub(super) fn find<'a>(documents: &'a [Spanned<Node>], mut path: &str) -> Option<Found<'a>> {
    let objects = || {
        documents.iter().flat_map(|document| match document.value.get("items") {
            Some(Spanned { value: Node::List(items), .. }) => items,
            _ => std::slice::from_ref(document),
        })
    };
    let job = objects().find(|object| object.value.is_job()).or(objects().next())?;
    let mut found = Found { key: None, value: job, is_exact: false };
    while let Some((key, value, rest)) = step(&found.value.value, path) {
        path = rest.strip_prefix('.').unwrap_or(rest);
        found = Found { key, value, is_exact: path.is_empty() };
    }
    (!std::ptr::eq(found.value, job)).then_some(found)
}

type Step<'a, 'p> = (Option<&'a Spanned<String>>, &'a Spanned<Node>, &'p str);

fn step<'a, 'p>(node: &'a Node, path: &'p str) -> Option<Step<'a, 'p>> {
    match node {
        Node::List(items) => {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            Some((None, items.get(index.parse::<usize>().ok()?)?, rest))
        }
        // The names of properties have dots of their own, so the longest that fits is meant.
        Node::Map(fields) => (fields.iter())
            .filter_map(|(key, value)| Some((Some(key), value, path.strip_prefix(&key.value)?)))
            .filter(|(.., rest)| rest.len() < path.len() && (rest.is_empty() || rest.starts_with(['.', '['])))
            .min_by_key(|(.., rest)| rest.len()),
        Node::Text(_) | Node::Other => None,
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Other)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
