//! Errors on their way into and out of DataFusion.

use arrow_schema::ArrowError;
use datafusion_common::DataFusionError;

use super::{Error, ErrorKind};

/// Between processes, DataFusion keeps only the text of a foreign error. So ours travel encoded, after this.
const ENCODED: &str = "weir error ";

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::Execution(format!("{ENCODED}{}", error.encode()))
    }
}

/// Gives the cause alone, without the layers that it passed through.
impl From<&DataFusionError> for Error {
    fn from(error: &DataFusionError) -> Self {
        match error.find_root() {
            DataFusionError::Execution(message) => match message.strip_prefix(ENCODED) {
                Some(encoded) => Self::decode(encoded),
                None => Self::bad_row(message),
            },
            DataFusionError::Plan(message) => Self::refused(message),
            DataFusionError::ArrowError(error, _) => Self::new(kind_of(error), error),
            DataFusionError::SQL(error, _) => Self::refused(error),
            root => {
                let kind = match root {
                    DataFusionError::ResourcesExhausted(_) => ErrorKind::OutOfMemory,
                    DataFusionError::NotImplemented(_) | DataFusionError::SchemaError(..) => ErrorKind::Refused,
                    DataFusionError::IoError(_) => ErrorKind::Local,
                    _ => ErrorKind::Internal,
                };
                Self::new(kind, root.strip_backtrace())
            }
        }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::from(&error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::new(kind_of(&error), error)
    }
}

fn kind_of(error: &ArrowError) -> ErrorKind {
    match error {
        ArrowError::MemoryError(_) => ErrorKind::OutOfMemory,
        ArrowError::IoError(..) => ErrorKind::Local,
        ArrowError::NotYetImplemented(_) | ArrowError::SchemaError(_) => ErrorKind::Refused,
        _ => ErrorKind::BadRow,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Subject;

    #[test]
    fn an_error_comes_out_of_a_query_as_it_went_in() {
        let error = Error::data_loss("a \"file\" is torn").about(Subject::Checkpoint).about(Subject::Step("s".into()));
        let wrapped = DataFusionError::Shared(Arc::new(DataFusionError::from(error.clone()).context("a task")));
        assert_eq!(Error::from(wrapped), error);
        assert_eq!(error.to_string(), "checkpoint: a \"file\" is torn");
    }

    #[test]
    fn the_errors_of_datafusion_get_a_kind_and_no_subject_whatever_their_text() {
        let posing = format!("cannot parse '{ENCODED}{}'", Error::reader_lost("x").encode());
        for (error, kind) in [
            (DataFusionError::ResourcesExhausted("a join".into()), ErrorKind::OutOfMemory),
            (ArrowError::DivideByZero.into(), ErrorKind::BadRow),
            (DataFusionError::Execution("sink out: looks like ours".into()), ErrorKind::BadRow),
            (DataFusionError::Execution(posing), ErrorKind::BadRow),
            (DataFusionError::Plan("no such column".into()), ErrorKind::Refused),
        ] {
            let error = Error::from(error);
            assert_eq!((error.kind(), error.subject()), (kind, None), "{error}");
        }
    }
}
