//! Counts the slices of each name, so that thinning can spare the names that are rare.

use crate::{Name, NameCache};
use foldhash::{HashMap, fast::FixedState};
use std::hash::{BuildHasher, Hasher};

/// Further names share one group, so that memory is bounded.
const MAX_GROUPS: usize = 1 << 18;
/// Of names that differ only in their digits, such as `step 17`, further ones share a group too.
const MAX_NUMBERED_NAMES: u32 = 1000;
const OVERFLOW: usize = 0;

#[derive(Clone, Copy, Default)]
struct Group {
    count: u64,
    /// The most slices that keeping it can take, since each keeps those around it.
    cost: u64,
    /// The classes of its shortest and its longest slice.
    classes: Option<(usize, usize)>,
    /// The hash of its names without their digits.
    family: u64,
    is_spared: bool,
}

pub(super) struct NameCounts {
    groups: Vec<Group>,
    /// By the hash of a name.
    places: HashMap<u64, usize>,
    /// By the hash of a name without its digits: how many have a group, and the group of the rest.
    families: HashMap<u64, (u32, Option<usize>)>,
    cache: NameCache<usize>,
}

impl NameCounts {
    pub(super) fn new() -> Self {
        let (places, families, cache) = Default::default();
        Self { groups: vec![Group::default()], places, families, cache }
    }

    /// Call before each replay, since serial numbers hold within one only.
    pub(super) fn start_replay(&mut self) {
        self.cache = NameCache::default();
    }

    #[inline]
    fn group(&mut self, name: &Name) -> &mut Group {
        let place = self.cache.get(name).unwrap_or_else(|| self.look_up(name));
        &mut self.groups[place]
    }

    /// Gives the same place for a name in every replay.
    #[inline(never)]
    fn look_up(&mut self, name: &Name) -> usize {
        let Self { groups, places, families, cache } = self;
        let hash = FixedState::default().hash_one(&**name);
        let place = places.get(&hash).copied().unwrap_or_else(|| {
            let mut hasher = FixedState::default().build_hasher();
            let words = name.split(|it: char| it.is_ascii_digit()).filter(|it| !it.is_empty());
            words.for_each(|word| hasher.write(word.as_bytes()));
            if groups.len() >= MAX_GROUPS {
                return families.get(&hasher.finish()).and_then(|it| it.1).unwrap_or(OVERFLOW);
            }
            let add_group = || {
                groups.push(Group { family: hasher.finish(), ..Group::default() });
                groups.len() - 1
            };
            let (members, rest) = families.entry(hasher.finish()).or_default();
            if *members >= MAX_NUMBERED_NAMES {
                return *rest.get_or_insert_with(add_group);
            }
            *members += 1;
            *places.entry(hash).or_insert_with(add_group)
        });
        cache.insert(name, place);
        place
    }

    /// Counts a slice of this class of length, which is inside `depth` others.
    #[inline]
    pub(super) fn add(&mut self, name: &Name, class: usize, depth: u64) {
        let group = self.group(name);
        group.count += 1;
        group.cost += 1 + depth;
        let (shortest, longest) = group.classes.unwrap_or((class, class));
        group.classes = Some((shortest.min(class), longest.max(class)));
    }

    /// Spares the rarest names that fit into `room` slices, and gives how much of it they may
    /// take. Names whose slices are all above `safe_class` stay by their length, and take none.
    pub(super) fn spare(&mut self, room: u64, safe_class: usize) -> u64 {
        let is_at_risk = |it: &&mut Group| it.classes.is_some_and(|it| it.0 <= safe_class);
        let mut at_risk: Vec<&mut Group> = self.groups.iter_mut().filter(is_at_risk).collect();
        // A thousand names that count the steps must not crowd out one that occurs ten times.
        let members = |group: &Group| self.families.get(&group.family).map_or(1, |it| it.0);
        at_risk.sort_by_cached_key(|group| group.count.saturating_mul(members(group).into()));
        let mut taken = 0;
        for group in at_risk {
            group.is_spared = taken + group.cost <= room;
            taken += if group.is_spared { group.cost } else { 0 };
        }
        taken
    }

    /// How many slices have a spared name none of whose slices is above `class`.
    pub(super) fn spared_up_to(&self, class: usize) -> u64 {
        let counts = |it: &&Group| it.is_spared && it.classes.is_some_and(|it| it.1 <= class);
        self.groups.iter().filter(counts).map(|group| group.count).sum()
    }

    #[inline]
    pub(super) fn is_spared(&mut self, name: &Name) -> bool {
        self.group(name).is_spared
    }
}
