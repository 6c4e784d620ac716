//! A function as DataFusion runs it. Its arguments have been checked and cast.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use datafusion::{
    arrow::{
        array::{ArrayRef, new_empty_array},
        datatypes::DataType,
    },
    common::Result,
    logical_expr::{
        ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
        Volatility,
    },
};
use weir_formats::types::convert;

pub type Run = Box<dyn Fn(ScalarFunctionArgs) -> Result<ArrayRef> + Send + Sync>;
/// It is given at least one row, and the type of its result.
pub type OverArrays = fn(&[ArrayRef], &DataType) -> Result<ArrayRef>;

pub struct Kernel {
    name: String,
    /// `None` if it is that of a further last argument, since a plan is sent without its functions' settings.
    kind: Option<DataType>,
    signature: Signature,
    run: Run,
}

impl Kernel {
    pub fn new(name: String, kind: Option<DataType>, volatility: Volatility, run: Run) -> Self {
        Self {
            name,
            kind,
            signature: Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], volatility),
            run,
        }
    }
}

pub fn over_arrays(run: OverArrays) -> Run {
    Box::new(move |call| {
        let arrays = call.args[..call.args.len() - 1].iter().map(|argument| argument.to_array(call.number_rows));
        run(&arrays.collect::<Result<Vec<_>>>()?, call.return_type())
    })
}

/// Under another name, since some of the library's are those of DataFusion's own functions.
pub fn of_library(function: Arc<ScalarUDF>) -> Run {
    Box::new(move |call| {
        let (kind, rows) = (call.return_type().clone(), call.number_rows);
        let scalar_arguments = &vec![None; call.args.len()];
        let return_field =
            function.return_field_from_args(ReturnFieldArgs { arg_fields: &call.arg_fields, scalar_arguments })?;
        convert(&function.invoke_with_args(ScalarFunctionArgs { return_field, ..call })?.into_array(rows)?, &kind)
    })
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(self.kind.as_ref().or(arguments.last()).cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(if call.number_rows == 0 {
            new_empty_array(call.return_type())
        } else {
            (self.run)(call)?
        }))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
