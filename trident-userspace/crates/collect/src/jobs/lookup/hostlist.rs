//! Slurm's compressed lists: of nodes, as `n[01-03,7],gpu1`, and of their CPUs, as `128(x4),64`.

use super::amount;

/// The job controls these lists, so they are bounded. Each limit is far above any real list.
const MAX_NODES: usize = 100_000;
const MAX_NAME: usize = 255;
const MAX_BRACKETS: usize = 5;

/// The number of CPUs on `node`. The lists `nodes` and `cpus` are in the same order.
pub fn cpus_of(node: Option<&str>, nodes: Option<&str>, cpus: &str) -> Option<u32> {
    let run = |text: &str| match text.split_once("(x") {
        Some((cpus, times)) => Some((amount(cpus)?, amount(times.strip_suffix(')')?)? as usize)),
        None => Some((amount(text)?, 1)),
    };
    let runs: Vec<_> = cpus.split(',').map(run).collect::<Option<_>>()?;
    if runs.iter().all(|run| run.0 == runs[0].0) {
        return Some(runs[0].0);
    }
    let nodes = expand(nodes?)?;
    // Lists of different lengths describe different nodes: a step may have set its own list.
    if nodes.len() != runs.iter().map(|run| run.1).sum::<usize>() {
        return None;
    }
    let place = nodes.iter().position(|name| Some(&**name) == node)?;
    runs.into_iter().flat_map(|(cpus, times)| std::iter::repeat_n(cpus, times)).nth(place)
}

pub fn expand(list: &str) -> Option<Vec<String>> {
    let mut in_brackets = false;
    let patterns = list.split(|c| {
        in_brackets = c == '[' || (in_brackets && c != ']');
        c == ',' && !in_brackets
    });
    let mut nodes = Vec::new();
    for pattern in patterns {
        (pattern.matches('[').count() <= MAX_BRACKETS).then_some(())?;
        add("", pattern, &mut nodes)?;
    }
    Some(nodes)
}

/// Adds the node names that begin with `start` and continue with the pattern `rest`.
fn add(start: &str, rest: &str, nodes: &mut Vec<String>) -> Option<()> {
    let (text, ranges) = rest.split_once('[').unwrap_or((rest, ""));
    if start.len() + text.len() > MAX_NAME || nodes.len() == MAX_NODES {
        return None;
    } else if text == rest {
        nodes.push(format!("{start}{text}"));
        return Some(());
    }
    let (ranges, rest) = ranges.split_once(']')?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len().min(MAX_NAME);
        let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
        for number in Some(numbers).filter(|numbers| !numbers.is_empty())? {
            add(&format!("{start}{text}{number:0width$}"), rest, nodes)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::{cpus_of, expand};

    #[test]
    fn a_list_of_nodes_keeps_its_order_and_its_zeros() {
        let nodes = expand("n[09-10,3],login,r[1-2]c[8-10]-ib").unwrap().join(" ");
        assert_eq!(nodes, "n09 n10 n3 login r1c8-ib r1c9-ib r1c10-ib r2c8-ib r2c9-ib r2c10-ib");
        for list in ["n[1-99999999999]", "n[1-", "n[3-1]", "n[a]", &"[1]".repeat(6)] {
            assert_eq!(expand(list), None);
        }
    }

    #[test]
    fn a_node_has_the_cpus_at_its_place_or_none() {
        let of = |node, nodes| cpus_of(Some(node), Some(nodes), "72(x2),36");
        assert_eq!(["a2", "b", "c"].map(|node| of(node, "a[1-2],b")), [Some(72), Some(36), None]);
        assert_eq!(of("b", "b"), None);
        assert_eq!(cpus_of(None, None, "128(x4)"), Some(128));
    }
}
