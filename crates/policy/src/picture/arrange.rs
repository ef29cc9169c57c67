//! Places boxes in columns so that arrows run from left to right and seldom cross, after Sugiyama.

/// Rounds of ordering and of straightening. More gain little.
const SWEEPS: usize = 8;
const GAP: f64 = 20.0;

/// A box, or the place where an arrow passes a column.
#[derive(Debug, Clone, Default)]
pub(super) struct Slot {
    pub column: usize,
    pub height: f64,
    /// Of its centre.
    pub y: f64,
    /// Its neighbours in the column to the left, and in that to the right.
    sides: [Vec<usize>; 2],
}

#[derive(Debug)]
pub(super) struct Arrangement {
    /// The boxes first, in the order given.
    pub slots: Vec<Slot>,
    /// By edge, the slots that it runs through from left to right.
    pub routes: Vec<Vec<usize>>,
}

/// Arranges `count` boxes, with the top of the highest at 0. `height` says how tall a box is with so
/// many arrows on its busier side. No edge may be a loop.
pub(super) fn arrange(
    count: usize,
    edges: &[(usize, usize)],
    height: impl Fn(usize, f64) -> f64,
) -> Arrangement {
    let columns = columns(count, edges);
    let mut slots: Vec<Slot> = columns
        .iter()
        .map(|&column| Slot {
            column,
            ..Slot::default()
        })
        .collect();
    let mut routes = Vec::new();
    for &(a, b) in edges {
        let (left, right) = if columns[a] < columns[b] {
            (a, b)
        } else {
            (b, a)
        };
        let mut route = vec![left];
        for column in columns[left] + 1..columns[right] {
            route.push(slots.len());
            slots.push(Slot {
                column,
                ..Slot::default()
            });
        }
        route.push(right);
        for pair in route.windows(2) {
            slots[pair[0]].sides[1].push(pair[1]);
            slots[pair[1]].sides[0].push(pair[0]);
        }
        routes.push(route);
    }

    for (index, slot) in slots.iter_mut().enumerate().take(count) {
        let [left, right] = slot
            .sides
            .each_ref()
            .map(|side| side.iter().fold(0.0_f64, |sum, _| sum + 1.0));
        slot.height = height(index, left.max(right));
    }

    let mut stacks = vec![Vec::new(); columns.iter().max().map_or(0, |last| last + 1)];
    slots
        .iter()
        .enumerate()
        .for_each(|(index, slot)| stacks[slot.column].push(index));
    stacks
        .iter_mut()
        .for_each(|stack| settle(&mut slots, stack, &[], false));
    for sweep in 0..2 * SWEEPS {
        let sides: &[usize] = if sweep < SWEEPS {
            &[sweep % 2]
        } else {
            &[0, 1]
        };
        stacks
            .iter_mut()
            .for_each(|stack| settle(&mut slots, stack, sides, sweep <= SWEEPS));
        stacks.reverse();
    }
    let top = slots
        .iter()
        .map(|slot| slot.y - slot.height / 2.0)
        .fold(f64::INFINITY, f64::min);
    slots
        .iter_mut()
        .for_each(|slot| slot.y = (slot.y - top).round());
    Arrangement { slots, routes }
}

/// A column for each box, such that no edge stays in one column and few point to the left.
pub(super) fn columns(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut next = vec![Vec::new(); count];
    let mut is_entered = vec![false; count];
    for &(from, to) in edges {
        next[from].push(to);
        is_entered[to] = true;
    }
    // The reverse of a depth-first finishing order is topological but for edges that close a cycle.
    let mut order = Vec::new();
    let mut seen = vec![false; count];
    for root in (0..count).filter(|&it| !is_entered[it]).chain(0..count) {
        let mut stack =
            Vec::from_iter((!std::mem::replace(&mut seen[root], true)).then_some((root, 0)));
        while let Some((node, visited)) = stack.pop() {
            let Some(&child) = next[node].get(visited) else {
                order.push(node);
                continue;
            };
            stack.push((node, visited + 1));
            stack.extend((!std::mem::replace(&mut seen[child], true)).then_some((child, 0)));
        }
    }
    order.reverse();
    let mut rank = vec![0; count];
    order
        .iter()
        .enumerate()
        .for_each(|(at, &node)| rank[node] = at);

    let mut later = vec![Vec::new(); count];
    let mut earlier = vec![0; count];
    for &(a, b) in edges {
        let (first, second) = if rank[a] < rank[b] { (a, b) } else { (b, a) };
        later[first].push(second);
        earlier[second] += 1;
    }
    let mut columns = vec![0; count];
    for &node in &order {
        later[node]
            .iter()
            .for_each(|&it| columns[it] = columns[it].max(columns[node] + 1));
    }
    // Whatever has more edges to the right than to the left shortens them by moving right.
    for &node in order
        .iter()
        .rev()
        .filter(|&&node| later[node].len() > earlier[node])
    {
        columns[node] = later[node]
            .iter()
            .map(|&it| columns[it] - 1)
            .min()
            .unwrap_or(0);
    }
    columns
}

/// Moves a column's slots as near to the mean of their neighbours on `sides` as they can get
/// without overlapping. They keep their order unless asked to `reorder`.
fn settle(slots: &mut [Slot], stack: &mut [usize], sides: &[usize], reorder: bool) {
    let wish = |index: usize| {
        let neighbours = sides.iter().flat_map(|&side| &slots[index].sides[side]);
        let (sum, count) = neighbours.fold((0.0, 0.0), |(sum, count), &it| {
            (sum + slots[it].y, count + 1.0)
        });
        (
            index,
            if count > 0.0 {
                sum / count
            } else {
                slots[index].y
            },
        )
    };
    let mut wishes: Vec<(usize, f64)> = stack.iter().copied().map(wish).collect();
    if reorder {
        wishes.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
    // Slots that would overlap form a block, which lies at the mean of what its members wish.
    let mut blocks: Vec<(f64, f64, usize)> = Vec::new();
    let mut offsets = Vec::new();
    let mut bottom = 0.0;
    for &(index, wish) in &wishes {
        let offset = bottom + slots[index].height / 2.0;
        bottom += slots[index].height + GAP;
        offsets.push(offset);
        let (mut sum, mut weight, mut members) = (wish - offset, 1.0, 1);
        while let Some(above) = blocks.pop_if(|above| above.0 / above.1 > sum / weight) {
            (sum, weight, members) = (sum + above.0, weight + above.1, members + above.2);
        }
        blocks.push((sum, weight, members));
    }
    let shifts = blocks
        .into_iter()
        .flat_map(|(sum, weight, members)| std::iter::repeat_n(sum / weight, members));
    for (at, shift) in shifts.enumerate() {
        stack[at] = wishes[at].0;
        slots[stack[at]].y = shift + offsets[at];
    }
}
