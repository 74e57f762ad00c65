//! Slurm's short forms: `n[08-10,15]` for names, and `2(x3),1` for counts.

use super::{MOST_HOSTS, count, quoted};

/// No host name is longer, so a longer pattern is not worth multiplying out.
const LONGEST_EXPANSION: usize = 255;

/// Splits at commas and white space outside brackets.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |next: char| {
        inside = next == '[' || inside && next != ']';
        !inside && (next == ',' || next.is_whitespace())
    };
    list.split(is_separator).filter(|item| !item.is_empty())
}

/// The names that one item stands for.
pub(super) fn expand(pattern: &str) -> Result<Vec<String>, String> {
    multiply_out(pattern).map_err(|why| format!("{} {why}", quoted(pattern)))
}

fn multiply_out(mut rest: &str) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    while let Some((text, after)) = rest.split_once('[') {
        let (group, after) = after.split_once(']').ok_or("has a bracket that is not closed")?;
        let numbers = numbers(group, MOST_HOSTS / names.len())?;
        if names[0].len() + text.len() > LONGEST_EXPANSION {
            return Err("is too long".into());
        }
        let with_each = |name| numbers.iter().map(move |number| format!("{name}{text}{number}"));
        (names, rest) = (names.iter().flat_map(with_each).collect(), after);
    }
    if rest.len() > LONGEST_EXPANSION {
        return Err("is too long".into());
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Each number is padded to the written width of its range's low bound.
fn numbers(group: &str, most: usize) -> Result<Vec<String>, String> {
    let number = |text: &str| {
        let is_plain = text.len() < 20 && text.bytes().all(|byte| byte.is_ascii_digit());
        let number = text.parse::<u64>().ok().filter(|_| is_plain);
        number.ok_or_else(|| format!("has {} where a number belongs", quoted(text)))
    };
    let mut numbers = Vec::new();
    for range in group.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (width, low, high) = (low.len(), number(low)?, number(high)?);
        if high < low {
            return Err("has a range that runs backwards".into());
        } else if high - low >= (most - numbers.len()) as u64 {
            return Err(format!("stands for more than {MOST_HOSTS} hosts"));
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

/// Reads a count for each host.
pub(super) fn counts(list: &str) -> Result<Vec<usize>, String> {
    let mut counts = Vec::new();
    for item in list.trim().split(',') {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (each, times) = repeated.unwrap_or((item, "1"));
        let in_list = |why| format!("in {}, {why}", quoted(list));
        let (each, hosts) = (count(each).map_err(in_list)?, counts.len() + count(times).map_err(in_list)?);
        if hosts > MOST_HOSTS {
            return Err(format!("{} stands for more than {MOST_HOSTS} hosts", quoted(list)));
        }
        counts.resize(hosts, each);
    }
    Ok(counts)
}
