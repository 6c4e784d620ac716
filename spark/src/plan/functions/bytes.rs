//! Bytes as text and back.

use std::rc::Rc;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use datafusion_spark::function::{bitmap, math};

use super::{Call, Functions, rows::row};
use crate::{
    plan::value::Value,
    types::{BIGINT, BINARY, STRING},
    values::Language,
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
/// So many bytes make a line of 76 letters, as in mail.
const BYTES_IN_A_LINE: usize = 57;
const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

pub fn add(f: &mut Functions) {
    f.library("hex(x BIGINT)", math::hex(), STRING);
    f.library("hex(bytes BINARY)", math::hex(), STRING);
    f.sql("hex(text STRING)", "hex(binary(text))");
    f.library("unhex(digits STRING)", math::unhex(), BINARY);
    f.by_row(
        "base64(bytes)",
        row!(|bytes: &[u8]| bytes
            .chunks(BYTES_IN_A_LINE)
            .map(|line| BASE64.encode(line))
            .collect::<Vec<_>>()
            .join("\r\n")),
    );
    f.by_row(
        "unbase64(text)",
        row!(|text: &str| {
            let letters: Vec<u8> =
                text.bytes().filter(|letter| letter.is_ascii_alphanumeric() || b"+/=".contains(letter)).collect();
            BASE64
                .decode(letters)
                .map_err(|_| exec_datafusion_err!("'{text:.100}' is not base64; use try_to_binary to get a null"))?
        }),
    );
    f.by_row("to_base32(bytes)", row!(|bytes: &[u8]| to_base32(bytes)));
    f.by_row(
        "from_base32(text)",
        row!(|text: &str| from_base32(text).ok_or_else(|| exec_datafusion_err!("'{text:.100}' is not base32"))?),
    );
    f.rewrite("to_binary(text STRING, format STRING = 'hex')", to_binary);
    f.also("to_binary", &["try_to_binary"]);
    f.by_row("encode(text, charset)", row!(|text: &str, charset: Rc<Charset>| charset.encode(text)?));
    f.by_row("decode(bytes, charset)", row!(|bytes: &[u8], charset: Rc<Charset>| charset.decode(bytes)?));
    f.rewrite("decode(x, search, result, others...)", chosen);

    // A STRING here is always valid, so only bytes can fail these.
    f.by_row("is_valid_utf8(bytes)", row!(|bytes: &[u8]| str::from_utf8(bytes).is_ok()));
    f.sql("make_valid_utf8(text STRING)", "text");
    f.sql("validate_utf8(bytes BINARY)", "decode(bytes, 'UTF-8')");
    f.sql("try_validate_utf8(bytes BINARY)", "if(is_valid_utf8(bytes), string(bytes), NULL)");

    for (signature, function, kind) in [
        ("bitmap_count(bitmap BINARY)", bitmap::bitmap_count(), BIGINT),
        ("bitmap_bit_position(x BIGINT)", bitmap::bitmap_bit_position(), BIGINT),
        ("bitmap_bucket_number(x BIGINT)", bitmap::bitmap_bucket_number(), BIGINT),
    ] {
        f.library(signature, function, kind);
    }
}

/// Regroups bits. The last group is filled with zeros.
fn regrouped(values: impl Iterator<Item = u8>, from: u32, to: u32) -> Vec<u8> {
    let bits: Vec<u8> = values.flat_map(|value| (0..from).rev().map(move |bit| value >> bit & 1)).collect();
    bits.chunks(to as usize)
        .map(|bits| bits.iter().fold(0, |value, bit| value << 1 | bit) << (to - bits.len() as u32))
        .collect()
}

fn to_base32(bytes: &[u8]) -> String {
    let text: String = regrouped(bytes.iter().copied(), 8, 5)
        .into_iter()
        .map(|value| char::from(BASE32[usize::from(value)]))
        .collect();
    text.clone() + &"=".repeat(text.len().next_multiple_of(8) - text.len())
}

fn from_base32(text: &str) -> Option<Vec<u8>> {
    let values = text
        .trim_end_matches('=')
        .bytes()
        .map(|letter| Some(BASE32.iter().position(|known| *known == letter.to_ascii_uppercase())? as u8));
    let values: Vec<u8> = values.collect::<Option<_>>()?;
    let mut bytes = regrouped(values.iter().copied(), 5, 8);
    bytes.truncate(values.len() * 5 / 8);
    Some(bytes)
}

fn to_binary(call: &Call<'_>) -> Result<Value> {
    let (pattern, bytes) = match call.literal_text(1)?.to_lowercase().as_str() {
        "utf-8" | "utf8" => return call.sql("binary(text)"),
        "hex" => ("[0-9A-Fa-f]*", "unhex(text)"),
        "base64" => (
            r"(?:(?:\s*[A-Za-z0-9+/]){4})*(?:(?:\s*[A-Za-z0-9+/]){2}(?:==)?|(?:\s*[A-Za-z0-9+/]){3}=?)?\s*",
            "unbase64(text)",
        ),
        other => return plan_err!("{} has the format '{other}'; use hex, base64 or utf-8", call.name()),
    };
    let otherwise = if call.name() == "to_binary" {
        r"raise_error(text || ' is not ' || format || '; use try_to_binary to get a null')"
    } else {
        "NULL"
    };
    call.sql(&format!(r"CASE WHEN text RLIKE r'\A{pattern}\z' THEN {bytes} WHEN text IS NOT NULL THEN {otherwise} END"))
}

/// Oracle's `decode(x, search, result, …, default)`.
fn chosen(call: &Call<'_>) -> Result<Value> {
    let names: Vec<String> = (0..call.arguments.len()).map(|place| format!("v{place}")).collect();
    let branch = |pair: &[String]| {
        if let [search, result] = pair {
            format!("WHEN v0 <=> {search} THEN {result} ")
        } else {
            format!("ELSE {} ", pair[0])
        }
    };
    let values: Vec<(&str, &Value)> = names.iter().map(String::as_str).zip(&call.arguments).collect();
    super::sql(&format!("CASE {}END", names[1..].chunks(2).map(branch).collect::<String>()), &values)
}

#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    /// Each letter up to this one is a byte.
    Single(u8),
    Utf16 {
        is_big_endian: bool,
        has_mark: bool,
    },
}

impl Language for Charset {
    fn parse(name: &str) -> Result<Self> {
        Ok(match name.to_uppercase().as_str() {
            "UTF-8" => Self::Utf8,
            "US-ASCII" => Self::Single(127),
            "ISO-8859-1" => Self::Single(255),
            known @ ("UTF-16" | "UTF-16BE" | "UTF-16LE") => {
                Self::Utf16 { is_big_endian: known != "UTF-16LE", has_mark: known == "UTF-16" }
            }
            _ => {
                return exec_err!(
                    "'{name}' is no charset that weir has; use UTF-8, US-ASCII, ISO-8859-1, UTF-16, UTF-16BE or UTF-16LE"
                );
            }
        })
    }
}

impl Charset {
    fn encode(self, text: &str) -> Result<Vec<u8>> {
        let bytes = match self {
            Self::Utf8 => Some(text.into()),
            Self::Single(last) => {
                text.chars().map(|letter| u8::try_from(letter).ok().filter(|byte| *byte <= last)).collect()
            }
            Self::Utf16 { is_big_endian, has_mark } => {
                let units = (has_mark && !text.is_empty()).then_some(0xfeff).into_iter().chain(text.encode_utf16());
                Some(units.flat_map(if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect())
            }
        };
        bytes.ok_or_else(|| exec_datafusion_err!("'{text:.100}' has a letter that its charset lacks; use UTF-8"))
    }

    fn decode(self, bytes: &[u8]) -> Result<String> {
        let text = match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(str::to_owned),
            Self::Single(last) => bytes.iter().map(|byte| (*byte <= last).then_some(char::from(*byte))).collect(),
            Self::Utf16 { is_big_endian, has_mark } => {
                let (is_big_endian, bytes) = match bytes {
                    [first @ 0xfe, 0xff, rest @ ..] | [first @ 0xff, 0xfe, rest @ ..] if has_mark => {
                        (*first == 0xfe, rest)
                    }
                    _ => (is_big_endian, bytes),
                };
                let (pairs, odd) = bytes.as_chunks();
                let units: Vec<u16> = pairs
                    .iter()
                    .copied()
                    .map(if is_big_endian { u16::from_be_bytes } else { u16::from_le_bytes })
                    .collect();
                String::from_utf16(&units).ok().filter(|_| odd.is_empty())
            }
        };
        text.ok_or_else(|| {
            exec_datafusion_err!("bytes are not text of their charset; for UTF-8, use try_validate_utf8 to get a null")
        })
    }
}
