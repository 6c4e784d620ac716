//! Digests, Spark's own hashes, and AES.

use std::{rc::Rc, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, Int32Array, Int64Array},
        compute::cast,
        datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type},
    },
    common::{Result, exec_datafusion_err, exec_err, plan_err},
    functions::crypto,
};
use datafusion_spark::function::hash as library;
use ring::{
    aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
    rand::{SecureRandom, SystemRandom},
};
use twox_hash::XxHash64;
use weir_protocol::hash::spark_murmur3;

use super::{Call, Functions, call, rows::row};
use crate::{
    plan::value::Value,
    types::{self, BIGINT, BINARY, INT, STRING},
    values::{
        Language,
        lists::{Lists, members},
    },
};

const SEED: u64 = 42;

pub fn add(f: &mut Functions) {
    f.builtin("md5(bytes BINARY)", crypto::md5(), STRING);
    f.library("sha1(bytes BINARY)", library::sha1(), STRING);
    f.also("sha1", &["sha"]);
    f.library("sha2(bytes BINARY, bits INT)", library::sha2(), STRING);
    f.library("crc32(bytes BINARY)", library::crc32(), BIGINT);
    f.rewrite("hash(first, others...)", |call| hashed("_murmur", call));
    f.rewrite("xxhash64(first, others...)", |call| hashed("_xxhash64", call));
    f.kernel(
        "_xxhash64(values...)",
        |_| BIGINT,
        |columns, _| {
            let hashes = hashes(columns, |bytes, seed| XxHash64::oneshot(seed, bytes))?;
            Ok(Arc::new(Int64Array::from_iter_values(hashes.map(u64::cast_signed))))
        },
    );
    f.kernel(
        "_murmur(values...)",
        |_| INT,
        |columns, _| {
            let hashes = hashes(columns, |bytes, seed| spark_murmur3(bytes, seed as u32).into())?;
            Ok(Arc::new(Int32Array::from_iter_values(hashes.map(|hash| hash as i32))))
        },
    );
    f.by_row(
        "hmac(key, message, algorithm = 'SHA-256')",
        row!(|key: &[u8], message: &[u8], digest: Rc<Digest>| hmac::sign(&hmac::Key::new(digest.0, key), message)
            .as_ref()
            .to_vec()),
    );

    f.by_row(
        "aes_encrypt(bytes, key, mode = 'GCM')",
        row!(|bytes: &[u8], key: &[u8], _mode: Rc<Gcm>| encrypt(bytes, key)?).random(),
    );
    f.by_row_or_null(
        "aes_decrypt(bytes, key, mode = 'GCM')",
        "try_aes_decrypt",
        row!(|bytes: &[u8], key: &[u8], _mode: Rc<Gcm>| decrypt(bytes, key)?),
    );
}

fn hashed(function: &str, of: &Call<'_>) -> Result<Value> {
    let has_no_hash = |kind: &DataType| matches!(kind, DataType::Map(..) | DataType::Interval(_));
    match of.arguments.iter().find(|value| types::has_part(&value.kind, &has_no_hash)) {
        Some(value) => plan_err!(
            "{} cannot take `{}`, which has a map or an interval; hash sort_array(map_entries(…))",
            of.name(),
            value.text
        ),
        None => call(function, &of.arguments),
    }
}

/// Gives a row's hash, from the hash of what came before.
type Hasher = Box<dyn Fn(usize, u64) -> u64>;
/// Of some bytes, with a seed.
type Hash = fn(&[u8], u64) -> u64;

fn hashes(columns: &[ArrayRef], digest: Hash) -> Result<impl Iterator<Item = u64>> {
    let hashers = columns.iter().map(|column| hasher(column, digest)).collect::<Result<Vec<_>>>()?;
    Ok((0..columns[0].len()).map(move |row| hashers.iter().fold(SEED, |seed, hash| hash(row, seed))))
}

fn hasher(values: &ArrayRef, digest: Hash) -> Result<Hasher> {
    let own = values.clone();
    let hash: Hasher = match *values.data_type() {
        DataType::Null => Box::new(|_, seed| seed),
        DataType::Utf8 | DataType::Binary => {
            let bytes = cast(values, &BINARY)?;
            Box::new(move |row, seed| digest(bytes.as_binary::<i32>().value(row), seed))
        }
        DataType::Float32 => Box::new(move |row, seed| {
            let float = own.as_primitive::<Float32Type>().value(row);
            digest(&if float.is_nan() { f32::NAN } else { float + 0.0 }.to_le_bytes(), seed)
        }),
        DataType::Float64 => Box::new(move |row, seed| {
            let float = own.as_primitive::<Float64Type>().value(row);
            digest(&if float.is_nan() { f64::NAN } else { float + 0.0 }.to_le_bytes(), seed)
        }),
        DataType::Decimal128(digits, _) => Box::new(move |row, seed| {
            let number = own.as_primitive::<Decimal128Type>().value(row);
            // A long one is hashed as Java's BigInteger has it.
            let spare = ((number ^ number >> 127).leading_zeros() as usize - 1) / 8;
            if digits <= 18 {
                digest(&number.to_le_bytes()[..8], seed)
            } else {
                digest(&number.to_be_bytes()[spare..], seed)
            }
        }),
        DataType::Struct(_) => {
            let parts = members(values)?.iter().map(|part| hasher(part, digest)).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, seed| parts.iter().fold(seed, |seed, hash| hash(row, seed)))
        }
        DataType::List(_) => {
            let Lists { items, rows } = Lists::of(values)?;
            let hash = hasher(&items, digest)?;
            Box::new(move |row, seed| rows[row].clone().unwrap_or_default().fold(seed, |seed, item| hash(item, seed)))
        }
        ref kind => {
            let (width, wholes) = (kind.primitive_width().unwrap_or(1).max(4), cast(values, &BIGINT)?);
            Box::new(move |row, seed| {
                digest(&wholes.as_primitive::<Int64Type>().value(row).to_le_bytes()[..width], seed)
            })
        }
    };
    let nulls = values.logical_nulls();
    Ok(Box::new(
        move |row, seed| if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { seed } else { hash(row, seed) },
    ))
}

struct Digest(hmac::Algorithm);

impl Language for Digest {
    fn parse(name: &str) -> Result<Self> {
        Ok(Self(match name.to_uppercase().replace('-', "").as_str() {
            "SHA1" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            "SHA256" => hmac::HMAC_SHA256,
            "SHA384" => hmac::HMAC_SHA384,
            "SHA512" => hmac::HMAC_SHA512,
            _ => return exec_err!("hmac has no algorithm '{name}' here; use SHA-1, SHA-256, SHA-384 or SHA-512"),
        }))
    }
}

struct Gcm;

impl Language for Gcm {
    fn parse(mode: &str) -> Result<Self> {
        if mode.eq_ignore_ascii_case("GCM") { Ok(Self) } else { exec_err!("AES has no mode '{mode}' here; use GCM") }
    }
}

fn cipher(key: &[u8]) -> Result<LessSafeKey> {
    let key = UnboundKey::new(if key.len() == 16 { &aead::AES_128_GCM } else { &aead::AES_256_GCM }, key);
    key.map(LessSafeKey::new).map_err(|_| exec_datafusion_err!("a key of AES must have 16 or 32 bytes here"))
}

/// The result begins with its random nonce.
fn encrypt(bytes: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let (cipher, mut nonce, mut sealed) = (cipher(key)?, [0; NONCE_LEN], bytes.to_vec());
    let done = SystemRandom::new()
        .fill(&mut nonce)
        .and_then(|()| cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed));
    done.map(|()| [&nonce, &sealed[..]].concat())
        .map_err(|_| exec_datafusion_err!("the system gives no random bytes for AES"))
}

fn decrypt(bytes: &[u8], key: &[u8]) -> Result<Vec<u8>> {
    let cipher = cipher(key)?;
    let open = |(nonce, sealed): (&[u8; NONCE_LEN], &[u8])| {
        cipher
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed.to_vec())
            .ok()
            .map(|bytes| bytes.to_vec())
    };
    bytes.split_first_chunk().and_then(open).ok_or_else(|| {
        exec_datafusion_err!("bytes were not encrypted with this key; use try_aes_decrypt to get a null")
    })
}
