//! Spark's `split(text, regex[, limit])`.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, AsArray, ListBuilder, StringBuilder},
        datatypes::{DataType, Int64Type},
    },
    common::{DataFusionError, Result},
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, TypeSignature, Volatility},
};
use regex::{Regex, RegexBuilder};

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
        let (texts, patterns) = (super::strings(&call.args[0], rows)?, super::strings(&call.args[1], rows)?);
        let limits = call.args.get(2).map(|limits| limits.to_array(rows)).transpose()?;
        let limits = limits.as_ref().map(|limits| limits.as_primitive::<Int64Type>());
        let (mut lists, mut last) = (ListBuilder::new(StringBuilder::new()), None::<Regex>);
        for (row, (text, pattern)) in texts.iter().zip(&patterns).enumerate() {
            let limit = limits.map_or(Some(0), |limits| limits.is_valid(row).then(|| limits.value(row)));
            let (Some(text), Some(pattern), Some(limit)) = (text, pattern, limit) else {
                lists.append_null();
                continue;
            };
            let regex = match last.take_if(|regex| regex.as_str() == pattern) {
                Some(regex) => regex,
                None => compile(pattern).map_err(DataFusionError::Execution)?,
            };
            let limit = usize::try_from(limit).ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
            split(text, &regex, limit, |part| lists.values().append_value(part));
            lists.append(true);
            last = Some(regex);
        }
        Ok(ColumnarValue::Array(Arc::new(lists.finish())))
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("'{pattern}' is not a regular expression that weir can run: {cause}; write \\ before a literal sign")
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
