//! Training, development and test parts whose contexts do not overlap.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::{Grouping, Part, Relation, Target, groups};
use crate::{Error, Result};

const PARTS: [Part; 3] = [Part::Train, Part::Development, Part::Test];

/// Each part is in the order of the input.
#[derive(Clone, Debug)]
pub struct Split {
    pub train: Vec<Relation>,
    pub development: Vec<Relation>,
    pub test: Vec<Relation>,
    pub notes: Vec<String>,
}

/// Divides the relations that have a class: as their `split` says if it names all three parts, or else 80:10:10.
pub fn split(mut relations: Vec<Relation>, target: Target, by: Grouping, seed: u64) -> Result<Split> {
    let (needed, class_names) = match target {
        Target::Direction => ("`label` 1 and a `direction`", ["has its cause first", "has its effect first"]),
        Target::Causal => ("a `label`", ["has label 0", "has label 1"]),
    };
    let total = relations.len();
    relations.retain(|relation| relation.class(target).is_some());
    if relations.is_empty() {
        return Err(Error::Data(format!("none of the {total} rows has {needed}, which training needs")));
    }
    let mut notes = Vec::new();
    if relations.len() < total {
        notes.push(format!("left out {} of {total} rows: only those with {needed} count", total - relations.len()));
    }
    let only_class = |rows: &[Relation]| {
        let class = rows.first()?.class(target)?;
        rows.iter().all(|row| row.class(target) == Some(class)).then_some(class_names[usize::from(class)])
    };
    if let Some(class) = only_class(&relations) {
        return Err(Error::Data(format!("every row {class}, but training needs both classes")));
    }

    if PARTS.iter().all(|&part| relations.iter().any(|relation| relation.split == Some(part))) {
        notes.extend(keep_parts(&mut relations, by));
    } else {
        if relations.iter().any(|relation| relation.split.is_some()) {
            notes.push("`split` does not name all of 0, 1 and 2, so the rows were split afresh, 80:10:10".into());
        }
        deal(&mut relations, by, seed, |relation| usize::from(relation.class(target) == Some(true)))?;
    }
    let mut parts = [const { Vec::new() }; 3];
    for relation in relations {
        if let Some(part) = relation.split {
            parts[part as usize].push(relation);
        }
    }
    let [train, development, test] = parts;
    if let Some(class) = only_class(&train) {
        return Err(Error::Data(format!("every training row {class}, but training needs both classes")));
    }
    for (name, part) in [("development", &development), ("test", &test)] {
        notes.extend(only_class(part).map(|class| format!("every {name} row {class}, so that part has no AUC")));
    }
    let sizes = [&train, &development, &test].map(Vec::len);
    if sizes[1].min(sizes[2]) * 20 < sizes.iter().sum() {
        notes.push(format!(
            "the parts are far from 80:10:10: {} training, {} development and {} test rows",
            sizes[0], sizes[1], sizes[2]
        ));
    }
    Ok(Split { train, development, test, notes })
}

/// Sets `split` in every relation, 80:10:10, in a way that suits both targets.
pub fn assign_parts(relations: &mut [Relation], by: Grouping, seed: u64) -> Result<()> {
    deal(relations, by, seed, |relation| relation.class(Target::Direction).map_or(2, usize::from))
}

/// Keeps the file's parts. A row without one trains, unless that would show the model a held-out context.
fn keep_parts(relations: &mut [Relation], by: Grouping) -> Vec<String> {
    let (mut leaking, mut added, mut left_out) = (0, 0, 0);
    for group in groups(relations, by) {
        let [train, development, test] =
            PARTS.map(|part| group.iter().filter(|&&row| relations[row].split == Some(part)).count());
        leaking += if train > 0 { development } else { 0 } + if train + development > 0 { test } else { 0 };
        let blank = group.len() - train - development - test;
        if development + test > 0 {
            left_out += blank;
        } else {
            added += blank;
            group.iter().for_each(|&row| relations[row].split = Some(Part::Train));
        }
    }
    let counted = [
        (leaking, "development and test rows overlap another part; `wherefore convert crest --split` splits afresh"),
        (added, "rows have no `split`, and joined the training part"),
        (left_out, "rows have no `split` and overlap the development or test part, so they were left out"),
    ];
    let notes = counted.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    ["the parts are those that `split` names".to_owned()].into_iter().chain(notes).collect()
}

/// How many rows there are of each kind.
type Counts = [usize; 3];

/// Moves whole groups out of the training part until each other part is nearest to a tenth of every kind.
fn deal(relations: &mut [Relation], by: Grouping, seed: u64, kind: impl Fn(&Relation) -> usize) -> Result<()> {
    let mut train = Counts::default();
    let mut groups: Vec<(Vec<usize>, Counts, Part)> =
        groups(relations, by).into_iter().map(|rows| (rows, Counts::default(), Part::Train)).collect();
    for (rows, counts, _) in &mut groups {
        for kind in rows.iter().map(|&row| kind(&relations[row])) {
            counts[kind] += 1;
            train[kind] += 1;
        }
    }
    groups.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
    let wanted = train.map(|count| ((count + 5) / 10).max(count.min(1)));
    let miss =
        |counts: Counts| -> usize { counts.iter().zip(wanted).map(|(count, wanted)| count.abs_diff(wanted)).sum() };
    let can_spare =
        |train: Counts, counts: Counts| train.iter().zip(counts).all(|(&left, gone)| gone == 0 || gone < left);
    let count = groups.len();
    let mut taken = [Counts::default(); 3];
    let mut take = |(_, counts, place): &mut (Vec<usize>, Counts, Part), part: Part, even_if_worse: bool| {
        let with = std::array::from_fn(|kind| taken[part as usize][kind] + counts[kind]);
        let helps = even_if_worse || miss(with) < miss(taken[part as usize]);
        let goes = *place == Part::Train && helps && can_spare(train, *counts);
        if goes {
            (*place, taken[part as usize]) = (part, with);
            train = std::array::from_fn(|kind| train[kind] - counts[kind]);
        }
        goes
    };
    // Each part gets one group before either gets more, which matters when there are few.
    for part in [Part::Test, Part::Development] {
        if !groups.iter_mut().any(|group| take(group, part, false)) {
            let mut by_size: Vec<_> = groups.iter_mut().collect();
            by_size.sort_by_key(|group| group.0.len());
            if !by_size.into_iter().any(|group| take(group, part, true)) {
                let documents = if by == Grouping::Document { ", or the same `ann_file`," } else { "" };
                return Err(Error::Data(format!(
                    "too little data: {} rows in {count} groups cannot fill three parts and leave every class to \
                     train on (rows with overlapping contexts{documents} are one group)",
                    relations.len()
                )));
            }
        }
    }
    for group in &mut groups {
        let _ = take(group, Part::Test, false) || take(group, Part::Development, false);
        group.0.iter().for_each(|&row| relations[row].split = Some(group.2));
    }
    Ok(())
}
