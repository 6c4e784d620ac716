use weir_crds::{SinkFormat, SourceFormat, columns};
use weir_protocol::Result;

use crate::{encode, records::Records, rows::read_text, settings::Settings};

const SCHEMA: &str = "name STRING, unit_price DOUBLE, sold DATE";
const ROWS: &str = concat!(
    r#"{"name":"Müller, \"big\"","unit_price":1234.5,"sold":"2026-01-31"}"#,
    "\n",
    r#"{"name":"two\nlines","unit_price":null,"sold":"2026-02-01"}"#,
    "\n",
);
const CLEAN: &str = "name,unit_price,sold\n\"Müller, \"\"big\"\"\",1234.5,2026-01-31\n\"two\nlines\",,2026-02-01\n";

fn read(file: impl Into<Vec<u8>>) -> Result<String> {
    let mut lines = Vec::new();
    let columns = columns::parse(SCHEMA).unwrap();
    let settings = Settings { columns, format: Some(SourceFormat::Csv), ..Settings::default() };
    read_text(std::io::Cursor::new(file.into()), &settings, |batch| {
        lines.extend(encode::lines(&encode::records(SinkFormat::Json, &batch).unwrap()));
        Ok(())
    })?;
    Ok(String::from_utf8(lines).unwrap())
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let german =
        "Sales\n\nSold;Unit Price;NAME\n31.01.2026;1.234,5;\"Müller, \"\"big\"\"\"\n;;\n01.02.2026;;\"two\nlines\"";
    let american = "name\tunit_price\tsold\t\nMüller, \"big\"\t1,234.50\t1/31/2026\t\n\"two\nlines\"\t\t2/1/2026\t\n";
    let files: [Vec<u8>; 10] = [
        CLEAN.into(),
        CLEAN.split_once('\n').unwrap().1.into(),
        format!("\u{feff}{}", CLEAN.replace("\n\"", "\r\n\"")).into(),
        format!("sep=,\n{CLEAN}").into(),
        CLEAN.replace('\n', "\r").into(),
        utf16(&format!("\u{feff}{CLEAN}")),
        zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(),
        "sold, name, unit_price\n2026-01-31, \"Müller, \"\"big\"\"\", 1234.5\n2026-02-01, \"two\nlines\", \n".into(),
        german.into(),
        american.into(),
    ];
    for (index, file) in files.into_iter().enumerate() {
        assert_eq!(read(file).as_deref(), Ok(ROWS), "file {index}");
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    for (file, expected) in [
        (
            &b"name,unit_price,sold\na,1,01/02/2026\n"[..],
            "line 2 does not decode: `sold` is \"01/02/2026\", whose day and month",
        ),
        (b"name\tunit_price\tsold\na\t1,234\t\n", "comma may mark thousands or a fraction"),
        (b"name,unit_prize,sold\na,1,\n", "no column `unit_price`; did you mean `unit_prize`?"),
        (b"name,unit_price,sold,name\n", "`name` twice"),
        (b"what,how much,when\na,1,\n", "neither a row nor a header"),
        (b"name,unit_price,sold\na,1,5,2026-01-31\n", "it has 4 fields, and 3 are expected"),
        (b"name,unit_price,sold\n\"a,1,\nb,2,\n", "line 2 does not decode: a quoted field is not closed"),
        (b"name,unit_price,sold\nM\xfcller,1,\n", "`name` is not UTF-8"),
        (b"PK\x03\x04", "workbook"),
    ] {
        let error = read(file).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn no_damage_to_a_file_makes_the_reader_panic_or_lose_its_place() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..std::env::var("WEIR_TEST_FUZZ").map_or(3_000, |rounds| rounds.parse().unwrap()) {
        let mut file = CLEAN.as_bytes().to_vec();
        for _ in 0..random.usize(1..6) {
            file.insert(random.usize(..file.len()), *random.choice(b"\"\",;\t\n\r\0\xff1.").unwrap());
        }
        let mut records = Records::new(&file[..], Some(b','));
        let mut end = 0;
        while let Some(record) = records.next_record().unwrap() {
            assert!(record.offset == end && file[end as usize..].starts_with(record.bytes));
            end = records.position();
        }
        assert_eq!(end, file.len() as u64);
        let _ = read(file);
    }
}
