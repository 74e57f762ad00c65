//! The report: one HTML page that needs no script and no other file.

use super::Ranks;
use html_escape::encode_quoted_attribute as escaped;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

/// Beyond this, a row or a column of the matrix is several ranks.
const MOST_ROWS: usize = 128;
const MOST_LINES: usize = 20;

pub fn write(ranks: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(include_bytes!("page.html"))?;
    let longest = ranks.iter().map(|(_, rank)| rank.totals.nanoseconds).max().unwrap_or(0);
    writeln!(out, "<h1>{} ranks, {}</h1>", ranks.len(), time(longest))?;
    writeln!(out, "<table><tr><th></th><th>Messages</th><th>Bytes</th></tr>")?;
    for (lane, (id, title)) in
        [("point-to-point", "Point to point"), ("collectives", "In collectives")].into_iter().enumerate()
    {
        let all = || ranks.iter().flat_map(|(_, rank)| &rank.totals.traffic);
        let (messages, bytes): (u64, u64) =
            (all().map(|it| it.messages_sent[lane]).sum(), all().map(|it| it.bytes_sent[lane]).sum());
        writeln!(
            out,
            r#"<tr id="{id}"><td class="text">{title}</td><td>{messages}</td><td>{bytes}</td></tr>"#
        )?;
    }
    writeln!(out, "</table>")?;
    matrix(ranks, out)?;
    waiting(ranks, out)?;
    lines(ranks, out)?;
    writeln!(out, "</html>")
}

fn matrix(ranks: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    let each = ranks.len().div_ceil(MOST_ROWS).max(1);
    let (rows, row_of) = (
        ranks.len().div_ceil(each),
        HashMap::<_, _>::from_iter(ranks.iter().enumerate().map(|(at, (id, _))| (*id, at / each))),
    );
    let mut cells = BTreeMap::<_, [u64; 2]>::new();
    for (id, traffic) in
        ranks.iter().flat_map(|(id, rank)| rank.totals.traffic.iter().map(move |traffic| (id, traffic)))
    {
        let (messages, bytes): (u64, u64) =
            (traffic.messages_sent.iter().sum(), traffic.bytes_sent.iter().sum());
        if let Some(&to) = row_of.get(&traffic.peer).filter(|_| messages > 0) {
            let cell = cells.entry((row_of[id], to)).or_default();
            *cell = [cell[0] + messages, cell[1] + bytes];
        }
    }
    let most = cells.values().map(|&[_, bytes]| bytes).max().unwrap_or(0);
    let several = if each > 1 { format!(" Each stands for {each} ranks.") } else { String::new() };
    writeln!(out, "<h2>Who sent how much to whom</h2>")?;
    writeln!(
        out,
        "<p>Rows send and columns receive.{several} The strongest colour is {}. Point at a cell for its figures.</p>",
        size(most)
    )?;

    let (side, margin, name) = ((768 / rows.max(1)).min(80), 44, |row: usize| ranks[row * each].1.name);
    let (inner, whole) = (side * rows, side * rows + margin);
    writeln!(
        out,
        r#"<svg width="{whole}" height="{whole}" viewBox="-{margin} -{margin} {whole} {whole}" role="img">"#
    )?;
    writeln!(
        out,
        r#"<text y="-26">to rank</text><text x="-{margin}" y="-8">from</text><rect class="ground" width="{inner}" height="{inner}"/>"#
    )?;
    for row in (0..rows).step_by(30usize.div_ceil(side).next_power_of_two()) {
        let (middle, name) = (row * side + side / 2, name(row));
        writeln!(
            out,
            r#"<text x="{middle}" y="-8" text-anchor="middle">{name}</text><text x="-8" y="{}" text-anchor="end">{name}</text>"#,
            middle + 4
        )?;
    }
    for (&(from, to), &[messages, bytes]) in &cells {
        // By the root, so that light traffic still shows.
        let (x, y, strength) =
            (to * side, from * side, 0.12 + 0.88 * (bytes as f64 / most.max(1) as f64).sqrt());
        let figures = format!("{} to {}: {bytes} bytes in {messages} messages", name(from), name(to));
        writeln!(
            out,
            r#"<rect x="{x}" y="{y}" width="{0}" height="{0}" opacity="{strength:.2}"><title>{figures}</title></rect>"#,
            side - 1
        )?;
        if side >= 64 {
            let (class, x, y) =
                (if strength > 0.6 { "value on-dark" } else { "value" }, x + side / 2, y + side / 2 + 4);
            writeln!(
                out,
                r#"<text class="{class}" x="{x}" y="{y}" text-anchor="middle" pointer-events="none">{}</text>"#,
                size(bytes)
            )?;
        }
    }
    writeln!(out, "</svg>")
}

fn waiting(ranks: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "<h2>Waiting time of each rank</h2>")?;
    writeln!(
        out,
        "<p>The part of its run that it spent in calls. The rank that waits least is often the one that the others wait for.</p>"
    )?;
    writeln!(out, r#"<div class="ranks">"#)?;
    for (_, rank) in ranks {
        let waited = rank.totals.waiting_nanoseconds;
        let share = 100.0 * waited as f64 / rank.totals.nanoseconds.max(1) as f64;
        let bar = format!(r#"<span class="track"><span style="width: {share:.1}%"></span></span>"#);
        writeln!(
            out,
            r#"<div title="on {}"><span>{}</span>{bar}<span>{}, {share:.0}%</span></div>"#,
            escaped(&rank.host),
            rank.name,
            time(waited)
        )?;
    }
    writeln!(out, "</div>")
}

fn lines(ranks: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    let mut by_line = BTreeMap::<_, [u64; 3]>::new();
    for site in ranks.iter().flat_map(|(_, rank)| &rank.totals.sites).filter(|site| !site.is_span) {
        let [total, calls, longest] = by_line.entry((&site.source, &site.name)).or_default();
        (*total, *calls, *longest) =
            (*total + site.nanoseconds, *calls + site.calls, site.longest_nanoseconds.max(*longest));
    }
    let mut lines = Vec::from_iter(by_line);
    lines.sort_by_key(|&(_, [total, ..])| std::cmp::Reverse(total));
    writeln!(out, "<h2>The source lines that waited longest</h2>")?;
    writeln!(out, "<p>Summed over all ranks. A collective counts one wait for each of its steps.</p>")?;
    writeln!(
        out,
        r#"<table><tr><th class="text">Line</th><th class="text">Call</th><th>Time</th><th>Waits</th><th>Longest</th></tr>"#
    )?;
    for ((source, name), [total, calls, longest]) in lines.into_iter().take(MOST_LINES) {
        let (source, name, total, longest) = (escaped(source), escaped(name), time(total), time(longest));
        writeln!(
            out,
            r#"<tr><td class="text">{source}</td><td class="text">{name}</td><td>{total}</td><td>{calls}</td><td>{longest}</td></tr>"#
        )?;
    }
    writeln!(out, "</table>")
}

fn time(nanoseconds: u64) -> String {
    format!("{:.1?}", std::time::Duration::from_nanos(nanoseconds))
}

fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
