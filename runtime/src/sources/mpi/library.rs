//! Queries to the MPI library, across the binary interfaces of its two families.
//!
//! A query with a bad handle would run the program's error handler. So communicators are
//! asked about only after a call has accepted them, and null datatypes never.

use crate::core::objects::Object;
use core::{
    ffi::c_int,
    mem,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::*},
};

/// A pointer in Open MPI, an `int` in MPICH and its derivatives.
pub(super) type Handle = usize;

/// How many members of a communicator go into its fingerprint.
const SAMPLED_MEMBERS: usize = 16;

#[derive(Clone, Copy)]
enum Query {
    CommF2c,
    TypeF2c,
    TypeSize,
    CommSize,
    CommRank,
    CommTestInter,
    CommGroup,
    GroupTranslateRanks,
    GroupFree,
}

const NAMES: [&[u8]; 9] = [
    b"Comm_f2c",
    b"Type_f2c",
    b"Type_size_x",
    b"Comm_size",
    b"Comm_rank",
    b"Comm_test_inter",
    b"Comm_group",
    b"Group_translate_ranks",
    b"Group_free",
];

static FUNCTIONS: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];
static IS_OPEN_MPI: AtomicBool = AtomicBool::new(false);
static IS_KNOWN: AtomicBool = AtomicBool::new(false);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static NULL_TYPE: AtomicUsize = AtomicUsize::new(0);

pub(super) fn adopt(object: &Object) {
    for (function, name) in FUNCTIONS.iter().zip(NAMES) {
        function.store(object.definition(&[b"PMPI_", name]).unwrap_or(0), Relaxed);
    }
    let is_open_mpi = object.definition(&[b"ompi_mpi_comm_world"]).is_some();
    IS_OPEN_MPI.store(is_open_mpi, Relaxed);
    IS_KNOWN.store(is_open_mpi || object.definition(&[b"MPIR_Dup_fn"]).is_some(), Relaxed);
    IS_RUNNING.store(false, Release);
}

/// A library of a known family, between `MPI_Init` and `MPI_Finalize`.
#[derive(Clone, Copy)]
pub(super) struct Mpi {
    is_open_mpi: bool,
}

impl Mpi {
    #[inline]
    pub(super) fn running() -> Option<Self> {
        IS_RUNNING.load(Acquire).then(|| Self { is_open_mpi: IS_OPEN_MPI.load(Relaxed) })
    }

    pub(super) fn note_start() -> Option<Self> {
        let mpi =
            IS_KNOWN.load(Relaxed).then(|| Self { is_open_mpi: IS_OPEN_MPI.load(Relaxed) })?;
        NULL_TYPE.store(mpi.predefined(Query::TypeF2c, 0, 0x0c00_0000)?, Relaxed);
        IS_RUNNING.store(true, Release);
        Some(mpi)
    }

    pub(super) fn note_end() {
        IS_RUNNING.store(false, Release);
    }

    /// Open MPI's handles are addresses that the program may have moved, so they are asked for
    /// by their Fortran numbers.
    fn predefined(self, convert: Query, fortran: usize, in_mpich: Handle) -> Option<Handle> {
        // SAFETY: the conversions take any number.
        if self.is_open_mpi { unsafe { call(convert, [fortran]) } } else { Some(in_mpich) }
    }

    pub(super) fn world(self) -> Option<Handle> {
        self.predefined(Query::CommF2c, 0, 0x4400_0000)
    }

    pub(super) fn is_null_comm(self, comm: Handle) -> bool {
        self.predefined(Query::CommF2c, 2, 0x0400_0000).is_none_or(|null| comm == null)
    }

    pub(super) fn is_in_place(self, buffer: usize) -> bool {
        buffer == if self.is_open_mpi { 1 } else { usize::MAX }
    }

    /// The handle that was passed in `word`, whose upper half need not be set.
    #[inline]
    pub(super) fn handle(self, word: usize) -> Handle {
        if self.is_open_mpi { word } else { word as u32 as usize }
    }

    /// # Safety
    /// `address` must be null or point to a handle.
    pub(super) unsafe fn handle_at(self, address: usize) -> Option<Handle> {
        // SAFETY: the address is null or that of a handle, which has this size in each library.
        unsafe {
            match self.is_open_mpi {
                true => (address as *const usize).as_ref().copied(),
                false => (address as *const u32).as_ref().map(|&handle| handle as usize),
            }
        }
    }

    /// # Safety
    /// `datatype` must be one that the program is passing to MPI.
    pub(super) unsafe fn type_size(self, datatype: Handle) -> Option<u64> {
        const MPICH_KIND: usize = 0x3c00_0000;
        let null = NULL_TYPE.load(Relaxed);
        let is_type = self.is_open_mpi || datatype & MPICH_KIND == null && datatype >> 30 != 0;
        if !is_type || datatype == 0 || datatype == null {
            return None;
        }
        // SAFETY: the program passes this datatype to MPI itself, and it is not the null one.
        u64::try_from(unsafe { ask::<i64>(Query::TypeSize, datatype) }?).ok()
    }

    pub(super) fn rank(self) -> Option<u32> {
        // SAFETY: the world is valid while MPI runs.
        unsafe { ask(Query::CommRank, self.world()?) }
    }

    /// The size of an intracommunicator, and the world ranks of some of its members.
    ///
    /// # Safety
    /// `comm` must be valid.
    pub(super) unsafe fn members(self, comm: Handle) -> Option<(u32, [c_int; SAMPLED_MEMBERS])> {
        // SAFETY: these are the functions' arguments in the MPI standard.
        unsafe {
            if ask::<c_int>(Query::CommTestInter, comm)? != 0 {
                return None;
            }
            let size: u32 = ask(Query::CommSize, comm)?;
            let last = size.checked_sub(1)? as usize;
            let ranks: [c_int; SAMPLED_MEMBERS] =
                core::array::from_fn(|index| (index * last / (SAMPLED_MEMBERS - 1)) as c_int);
            let mut in_world = [0; SAMPLED_MEMBERS];
            let group: Handle = ask(Query::CommGroup, comm)?;
            let world: Handle = ask(Query::CommGroup, self.world()?)?;
            let (from, to) = (ranks.as_ptr() as usize, in_world.as_mut_ptr() as usize);
            call(Query::GroupTranslateRanks, [group, SAMPLED_MEMBERS, from, world, to]);
            for mut group in [group, world] {
                call(Query::GroupFree, [&raw mut group as usize]);
            }
            Some((size, in_world))
        }
    }
}

/// # Safety
/// The arguments must be valid for that function.
unsafe fn call<const N: usize>(query: Query, arguments: [usize; N]) -> Option<usize> {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
    let address = FUNCTIONS.get(query as usize)?.load(Relaxed);
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: all of them take and give integers, in registers.
    unsafe {
        Some(mem::transmute::<usize, Option<Function>>(address)?(at(0), at(1), at(2), at(3), at(4)))
    }
}

/// # Safety
/// The function must take `handle` and a pointer to its answer, which fits a `T`.
unsafe fn ask<T: Default>(query: Query, handle: Handle) -> Option<T> {
    let mut answer = T::default();
    // SAFETY: the function takes the handle, and writes no more than a `T` to the answer.
    let status = unsafe { call(query, [handle, &raw mut answer as usize]) }?;
    (status as c_int == 0).then_some(answer)
}
