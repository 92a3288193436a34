//! Copies the counts of an exiting process from its memory, in place of the profile runtime.
//!
//! The runtime writes all records and names, and to merge it dirties every page of its counters.
//! The monitor instead reads only the pages that the process has modified, and then replaces the
//! process's file descriptor with one for `/dev/null`. If a precondition does not hold, nothing is
//! changed and the runtime writes the file.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::memory_map;
use super::seccomp::{self, Listener, Notification};
use crate::lit::observation::KnownModule;
use crate::llvm::object_file::MemoryLayout;
use crate::llvm::profraw::{MAX_COUNTER_VALUE, ProfileCounts, SparseCounters};

/// The runtime writes a smaller profile faster than the monitor can locate its counters.
const MIN_PROFILE_SIZE: usize = 128 << 10;

#[derive(Default)]
pub struct CounterTransfer {
    buffer: Vec<u8>,
    null_device: Option<File>,
}

impl CounterTransfer {
    /// Handles a process that is suspended at the lock of the profile of `module`. Returns `None`
    /// if the profile runtime will write the file.
    pub fn take_counts(
        &mut self,
        listener: &Listener,
        notification: &Notification,
        module: &KnownModule,
    ) -> Option<ProfileCounts> {
        if module.profile_layout.value_data_offset < MIN_PROFILE_SIZE {
            return None;
        }
        let pid = notification.thread_id;
        let mut redirect_write = || -> Result<ProfileCounts> {
            let counts = self.read_counts(pid, module)?;
            let null_device = match &self.null_device {
                Some(file) => file,
                None => self
                    .null_device
                    .insert(File::options().read(true).write(true).open("/dev/null")?),
            };
            // This succeeds only if the process is still suspended, so the counts are its own.
            listener.replace_descriptor(notification, notification.args[0] as u32, null_device)?;
            Ok(counts)
        };
        redirect_write()
            .inspect(|_| log::debug!("copied the counters of process {pid} from its memory"))
            .inspect_err(|error| log::debug!("process {pid} writes its profile: {error:#}"))
            .ok()
    }

    fn read_counts(&mut self, pid: u32, module: &KnownModule) -> Result<ProfileCounts> {
        let KnownModule {
            profile_layout,
            memory_layout,
        } = module;
        ensure!(
            memory_layout.counters.size == profile_layout.counters.len() as u64
                && memory_layout.bitmap.size == profile_layout.bitmap.len() as u64,
            "the sections of its module differ from those of the profile"
        );
        let load_bias = find_load_bias(pid, memory_layout)?;
        let addresses = memory_layout.counters.get_addresses(load_bias);
        let mut counts = ProfileCounts::default();
        // A page that the process has not modified contains the initial counters, which are zero.
        for range in memory_map::list_modified_ranges(pid, addresses.clone())? {
            let offset = (range.start - addresses.start) as usize;
            let padding = offset % SparseCounters::CHUNK_ALIGNMENT;
            let size = padding + (range.end - range.start) as usize;
            self.buffer.resize(self.buffer.len().max(size), 0);
            let chunk = &mut self.buffer[..size];
            chunk[..padding].fill(0);
            seccomp::read_memory(pid, range.start, &mut chunk[padding..])?;
            counts
                .counters
                .append_chunk(profile_layout, offset - padding, chunk);
        }
        // The collector then rejects the file that the runtime has written.
        ensure!(
            counts.counters.get_upper_bound() <= MAX_COUNTER_VALUE,
            "a counter is too large"
        );
        if !profile_layout.bitmap.is_empty() {
            counts.bitmap.resize(profile_layout.bitmap.len(), 0);
            let address = memory_layout.bitmap.get_addresses(load_bias).start;
            seccomp::read_memory(pid, address, &mut counts.bitmap)?;
        }
        Ok(counts)
    }
}

/// Returns the distance between the addresses of `module` in the process `pid` and in its file.
fn find_load_bias(pid: u32, module: &MemoryLayout) -> Result<u64> {
    let has_build_id = |load_bias: &u64| {
        let mut loaded_id = vec![0; module.build_id.len()];
        let address = module.build_id_address.wrapping_add(*load_bias);
        seccomp::read_memory(pid, address, &mut loaded_id).is_ok() && loaded_id == module.build_id
    };
    // The executable is located several times faster than a library.
    let executable_bias = memory_map::read_entry_address(pid)?.wrapping_sub(module.entry_address);
    if has_build_id(&executable_bias) {
        return Ok(executable_bias);
    }
    memory_map::list_writable_file_mappings(pid)?
        .iter()
        .filter_map(|mapping| mapping.find_address(module.counters.get_file_range()))
        .map(|address| address.wrapping_sub(module.counters.address))
        .filter(has_build_id)
        .exactly_one()
        .ok()
        .context("its module is not mapped exactly once")
}
