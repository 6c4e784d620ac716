//! A scalar function that only rewrites call, with arguments whose types they have checked.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use datafusion::{
    arrow::datatypes::DataType,
    common::Result,
    logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility},
};

type Returns = fn(&[DataType]) -> DataType;
type Invoke = fn(ScalarFunctionArgs) -> Result<ColumnarValue>;

#[derive(Debug)]
struct Kernel {
    name: &'static str,
    signature: Signature,
    returns: Returns,
    invoke: Invoke,
}

pub(super) fn kernel(name: &'static str, returns: Returns, invoke: Invoke) -> Arc<ScalarUDF> {
    Arc::new(Kernel { name, signature: Signature::variadic_any(Volatility::Immutable), returns, invoke }.into())
}

/// Gives its first argument, in a form that the optimiser cannot see through.
pub(super) fn identity(name: &'static str) -> Arc<ScalarUDF> {
    kernel(name, |arguments| arguments[0].clone(), |mut call| Ok(call.args.swap_remove(0)))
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

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok((self.returns)(arguments))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.invoke)(arguments)
    }
}
