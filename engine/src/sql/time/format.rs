//! `to_char`, which is slow for each value, called once for each run of times that share their second.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, UInt32Array},
        compute::take,
        datatypes::{DataType, TimestampMicrosecondType},
    },
    common::Result,
    functions::datetime::to_char,
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature},
};

/// The codes that show nothing finer than a second.
const COARSE_CODES: &str = "YCymbBdeaAwuUWGgVjDFHkIlPpMSRTzZ%";

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToChar(Arc<ScalarUDF>);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(ToChar(to_char()).into())
}

impl ScalarUDFImpl for ToChar {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [ColumnarValue::Array(times), ColumnarValue::Scalar(pattern)] = &call.args[..] else {
            return self.0.invoke_with_args(call);
        };
        let Some((firsts, runs)) =
            pattern.try_as_str().flatten().filter(|pattern| is_coarse(pattern)).and_then(|_| runs_of(times))
        else {
            return self.0.invoke_with_args(call);
        };
        call.args[0] = ColumnarValue::Array(take(times, &firsts, None)?);
        call.number_rows = firsts.len();
        let texts = self.0.invoke_with_args(call)?.into_array(firsts.len())?;
        Ok(ColumnarValue::Array(take(&texts, &runs, None)?))
    }
}

fn is_coarse(pattern: &str) -> bool {
    let mut letters = pattern.chars();
    while letters.any(|letter| letter == '%') {
        if !letters.find(|letter| !"-_0:".contains(*letter)).is_some_and(|code| COARSE_CODES.contains(code)) {
            return false;
        }
    }
    true
}

/// The first row of each run, and the run of each row.
fn runs_of(times: &ArrayRef) -> Option<(UInt32Array, UInt32Array)> {
    let mut firsts = Vec::new();
    let mut runs = Vec::with_capacity(times.len());
    let mut last = None;
    for (micros, row) in times.as_primitive_opt::<TimestampMicrosecondType>()?.iter().zip(0..) {
        let second = Some(micros.map(|micros| micros.div_euclid(1_000_000)));
        if std::mem::replace(&mut last, second) != second {
            firsts.push(row);
        }
        runs.push(firsts.len() as u32 - 1);
    }
    Some((firsts.into(), runs.into()))
}

#[cfg(test)]
mod tests {
    use datafusion::{
        arrow::{array::TimestampMicrosecondArray, datatypes::Field},
        common::ScalarValue,
    };

    use super::*;

    #[test]
    fn it_gives_the_texts_and_the_errors_of_datafusions_own() {
        let mut random = fastrand::Rng::with_seed(2);
        let codes = ["%Y", "%-d", "%S", "%%", "f", "%.3f", "%3f", "%f", "%+", "%T", "%:z", "%s", "%", "%Q", " "];
        let mut coarse = 0;
        for _ in 0..1_000 {
            let pattern: String = (0..random.usize(1..4)).map(|_| codes[random.usize(..codes.len())]).collect();
            let start = [-2_000_000, 1_767_225_598_000_000, i64::MAX - 9_000_000][random.usize(..3)];
            let times = (0..20).map(|step| (random.u8(..9) > 0).then(|| start + step * 200_000 + random.i64(0..1_000)));
            let times =
                times.collect::<TimestampMicrosecondArray>().with_timezone_opt(random.bool().then_some("+01:00"));
            let args = vec![ColumnarValue::Array(Arc::new(times)), ScalarValue::from(pattern.as_str()).into()];
            let field = |data_type| Arc::new(Field::new("", data_type, true));
            let call = ScalarFunctionArgs {
                arg_fields: args.iter().map(|argument| field(argument.data_type())).collect(),
                args,
                number_rows: 20,
                return_field: field(DataType::Utf8),
                config_options: Arc::default(),
            };
            let [own, plain] = [function(), to_char()].map(|function| {
                let texts = function.invoke_with_args(call.clone()).and_then(|texts| texts.into_array(20));
                texts.map_err(|error| error.to_string())
            });
            assert_eq!(own, plain, "{pattern}");
            coarse += usize::from(is_coarse(&pattern) && own.is_ok());
        }
        assert!(coarse > 100, "{coarse}");
    }
}
