//! Errors on their way into and out of DataFusion.

use arrow_schema::ArrowError;
use datafusion_common::DataFusionError;

use super::{Error, ErrorKind, kind_of_io};

/// Between processes, DataFusion keeps only the text of a foreign error. So ours travel encoded, after this.
const ENCODED: &str = "weir error ";
/// How the text of a failed call between processes begins.
const FAILED_CALL: &str = "code: '";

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
            DataFusionError::Plan(message) => Self::refused(without_dump(without_signatures(message))),
            DataFusionError::NotImplemented(message) => Self::refused(without_dump(message)),
            DataFusionError::Internal(message) => Self::internal(without_dump(message)),
            DataFusionError::ArrowError(error, _) => Self::new(kind_of(error), error),
            DataFusionError::SQL(error, _) => Self::refused(error),
            DataFusionError::IoError(error) => Self::new(kind_of_io(error), error),
            DataFusionError::External(error) if error.to_string().starts_with(FAILED_CALL) => {
                let text = error.to_string();
                let cause = text.split('"').nth(1).or(text.split('\'').nth(1)).unwrap_or_default();
                Self::disconnected(format_args!("a connection to a reader has failed: {cause}"))
            }
            DataFusionError::External(error) => Self::internal(error),
            root => {
                let kind = match root {
                    DataFusionError::ResourcesExhausted(_) => ErrorKind::OutOfMemory,
                    DataFusionError::SchemaError(..) => ErrorKind::Refused,
                    _ => ErrorKind::Internal,
                };
                Self::new(kind, root.strip_backtrace())
            }
        }
    }
}

/// An argument of the wrong type is first called an internal error, once for each of the function's signatures.
fn without_signatures(message: &str) -> &str {
    let summary = message.find("No function matches the given name").filter(|_| message.contains("Internal error"));
    &message[summary.unwrap_or(0)..]
}

/// Cuts a message where it goes on with a Rust value, as in `Exists(Exists { subquery: …`, and keeps that value's name.
fn without_dump(message: &str) -> &str {
    let message = message.split(DataFusionError::BACK_TRACE_SEP).next().unwrap_or(message);
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let opens_dump = |(at, opening): &(usize, &str)| {
        let is_field = message[at + opening.len()..].trim_start_matches(is_word).starts_with(": ");
        is_field && message[..*at].ends_with(is_word)
    };
    let Some((at, _)) = message.match_indices(" { ").find(opens_dump) else { return message };
    let start = message[..at].rfind(' ').map_or(0, |space| space + 1);
    &message[..message[start..at].find(['(', '[']).map_or(at, |bracket| start + bracket)]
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
        ArrowError::IoError(_, cause) => kind_of_io(cause),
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
            (std::io::Error::from_raw_os_error(28).into(), ErrorKind::DiskFull),
            (DataFusionError::External(tonic::Status::unknown("reset").to_string().into()), ErrorKind::Disconnected),
        ] {
            let error = Error::from(error);
            assert_eq!((error.kind(), error.subject()), (kind, None), "{error}");
        }
    }

    #[test]
    fn no_message_is_a_dump_or_asks_for_a_report_to_datafusion() {
        let dump = "Unsupported SQL type Custom(ObjectName([Identifier(Ident { value: \"x\", quote: None })]), [])";
        let reset = tonic::Status::from_error(Box::new(std::io::Error::other("reset by peer")));
        for (error, message) in [
            (DataFusionError::NotImplemented(dump.into()), "Unsupported SQL type Custom"),
            (DataFusionError::Plan("cannot read '{ a: 1 }'".into()), "cannot read '{ a: 1 }'"),
            (DataFusionError::Internal("no such unit".into()), "no such unit"),
            (DataFusionError::External(Box::new(reset)), "a connection to a reader has failed: reset by peer"),
        ] {
            assert_eq!(Error::from(error).to_string(), message);
        }
    }
}
