//! Spark's `split(text, regex[, limit])`.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, AsArray, ListBuilder, StringBuilder},
        datatypes::{DataType, Int64Type},
    },
    common::Result,
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility},
};
use regex::{Regex, RegexBuilder};
use weir_protocol::{Error, refused};

/// The texts may be a small slice of a large buffer.
const MOST_RESERVED: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Split(Signature);

impl Split {
    pub fn new() -> Self {
        let forms = [vec![DataType::Utf8; 2], vec![DataType::Utf8, DataType::Utf8, DataType::Int64]];
        Self(Signature::one_of(forms.map(TypeSignature::Exact).into(), Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Split {
    fn name(&self) -> &str {
        "split"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Utf8, true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let texts = super::strings(&call.args[0], rows)?;
        let patterns = super::strings(&call.args[1], rows)?;
        let limits = call.args.get(2).map(|limits| limits.to_array(rows)).transpose()?;
        let limits = limits.as_ref().map(|limits| limits.as_primitive::<Int64Type>());
        let parts = StringBuilder::with_capacity(rows, texts.value_data().len().min(MOST_RESERVED));
        let mut lists = ListBuilder::with_capacity(parts, rows);
        let mut last = None::<(Regex, Option<u8>)>;
        for (row, (text, pattern)) in texts.iter().zip(&patterns).enumerate() {
            let limit = limits.map_or(Some(0), |limits| limits.is_valid(row).then(|| limits.value(row)));
            let (Some(text), Some(pattern), Some(limit)) = (text, pattern, limit) else {
                lists.append_null();
                continue;
            };
            let (regex, byte) = match &mut last {
                Some(known) if known.0.as_str() == pattern => known,
                _ => last.insert((compile(pattern)?, literal_byte(pattern))),
            };
            let limit = usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
            let push = |part: &str| lists.values().append_value(part);
            match byte {
                Some(byte) => split_at_byte(text, *byte, limit, push),
                None => split(text, regex, limit, push),
            }
            lists.append(true);
        }
        Ok(ColumnarValue::Array(Arc::new(lists.finish())))
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex, Error> {
    RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        refused!("'{pattern}' is not a regular expression that weir can run: {cause}; write \\ before a literal sign")
    })
}

/// As Java's `String.split`: an empty match at the start makes no part. The empty pattern gives the characters.
fn split(text: &str, regex: &Regex, limit: usize, mut push: impl FnMut(&str)) {
    let cuts = regex.find_iter(text).filter(|cut| cut.end() > 0);
    let cuts = cuts.filter(|cut| !regex.as_str().is_empty() || cut.end() < text.len());
    let mut start = 0;
    for cut in cuts.take(limit - 1) {
        push(&text[start..cut.start()]);
        start = cut.end();
    }
    push(&text[start..]);
}

/// Most patterns are a space or a comma, which need no regular expression.
fn literal_byte(pattern: &str) -> Option<u8> {
    match pattern.as_bytes() {
        [byte] if !b"\\.+*?()|[]{}^$".contains(byte) => Some(*byte),
        _ => None,
    }
}

fn split_at_byte(text: &str, byte: u8, limit: usize, mut push: impl FnMut(&str)) {
    let mut start = 0;
    for cut in memchr::memchr_iter(byte, text.as_bytes()).take(limit - 1) {
        push(&text[start..cut]);
        start = cut + 1;
    }
    push(&text[start..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_byte_splits_as_its_regular_expression_does() {
        let mut random = fastrand::Rng::with_seed(9);
        let patterns = (0..128_u8).map(|byte| char::from(byte).to_string());
        for (byte, pattern) in patterns.filter_map(|pattern| Some((literal_byte(&pattern)?, pattern))) {
            let regex = compile(&pattern).unwrap();
            for limit in [1, 2, 3, usize::MAX].repeat(10) {
                let text: String = (0..random.usize(..8)).map(|_| [&pattern, "a", "é"][random.usize(..3)]).collect();
                let mut fast = Vec::new();
                let mut plain = Vec::new();
                split_at_byte(&text, byte, limit, |part| fast.push(part.to_owned()));
                split(&text, &regex, limit, |part| plain.push(part.to_owned()));
                assert_eq!(fast, plain, "{text:?} at {pattern:?}");
            }
        }
    }
}
