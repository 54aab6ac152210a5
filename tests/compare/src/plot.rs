//! Bars of the medians, with whiskers for the spread. Each row has a scale of its own.

use crate::samples::{median, rounded};

const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];
const LABELS_WIDTH: f64 = 330.0;
const BARS_WIDTH: f64 = 370.0;
const BAR_HEIGHT: usize = 13;

pub fn bars(title: &str, columns: &[String], rows: &[(String, Vec<Vec<f64>>)]) -> String {
    let mut body = format!("<text x='8' y='20' font-weight='bold'>{title}</text>\n");
    for (place, (name, colour)) in columns.iter().zip(COLOURS).enumerate() {
        let x = 8 + 150 * place;
        body += &format!("<rect x='{x}' y='30' width='10' height='10' fill='{colour}'/>");
        body += &format!("<text x='{}' y='39'>{name}</text>\n", x + 14);
    }
    let mut y = 54;
    for (name, cells) in rows {
        body += &format!("<text x='8' y='{}'>{name}</text>\n", y + 10);
        let longest = cells.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| (LABELS_WIDTH + value.max(0.0) / longest * BARS_WIDTH).round();
        for (samples, colour) in cells.iter().zip(COLOURS) {
            let Some(median) = median(samples) else { continue };
            let (width, least, most) =
                (x(median) - x(0.0), x(samples[0]), x(samples[samples.len() - 1]));
            body += &format!(
                "<rect x='{LABELS_WIDTH}' y='{y}' width='{width}' height='11' fill='{colour}'/>\
                 <path d='M{least} {}H{most}' stroke='black'/><text x='{}' y='{}'>{}</text>\n",
                y + 5,
                most + 5.0,
                y + 10,
                rounded(median)
            );
            y += BAR_HEIGHT;
        }
        y += 9;
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='760' height='{y}' font-family='sans-serif' \
         font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}
