//! Medians over the rounds, as tables or JSON.

use serde::Serialize;

use crate::measure::Figures;

#[derive(Default, Serialize)]
pub struct Report(Vec<Series>);

#[derive(Serialize)]
struct Series {
    table: String,
    row: String,
    figure: &'static str,
    median: f64,
    rounds: Vec<f64>,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl Report {
    pub fn add(&mut self, table: &str, row: &str, figures: Figures) {
        eprintln!("{table}, {row}: {figures:.2?}");
        for (figure, value) in figures {
            match self.0.iter_mut().find(|known| (&*known.table, &*known.row, known.figure) == (table, row, figure)) {
                Some(known) => {
                    known.rounds.push(value);
                    known.median = median(known.rounds.clone());
                }
                None => self.0.push(Series {
                    table: table.into(),
                    row: row.into(),
                    figure,
                    median: value,
                    rounds: vec![value],
                }),
            }
        }
    }

    /// Of the present round.
    pub fn last(&self, table: &str, row: &str, figure: &str) -> Option<f64> {
        self.find(table, row, figure)?.rounds.last().copied()
    }

    pub fn median(&self, table: &str, row: &str, figure: &str) -> Option<f64> {
        self.find(table, row, figure).map(|series| series.median)
    }

    fn find(&self, table: &str, row: &str, figure: &str) -> Option<&Series> {
        self.0.iter().find(|known| (&*known.table, &*known.row, known.figure) == (table, row, figure))
    }

    /// As Markdown.
    pub fn tables(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut text = String::new();
        for table in distinct(self.0.iter().map(|series| &*series.table)) {
            let series = || self.0.iter().filter(|series| series.table == table);
            let figures = distinct(series().map(|series| series.figure));
            text += &line([table].iter().chain(&figures).map(|head| (*head).to_owned()).collect());
            text += &line(vec!["---".to_owned(); figures.len() + 1]);
            for row in distinct(series().map(|series| &*series.row)) {
                let cells = figures
                    .iter()
                    .map(|figure| self.find(table, row, figure).map_or(String::new(), |series| shown(series.median)));
                text += &line([row.to_owned()].into_iter().chain(cells).collect());
            }
            text.push('\n');
        }
        text
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        seen.extend((!seen.contains(&name)).then_some(name));
        seen
    })
}

fn shown(value: f64) -> String {
    match value {
        10_000.0.. => format!("{:.0}k", value / 1e3),
        10.0.. => format!("{value:.0}"),
        _ => format!("{value:.2}"),
    }
}
