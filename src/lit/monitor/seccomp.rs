//! Safe wrappers for the system calls of the process monitor that rustix does not provide.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};

/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`: switch directly between the two threads, on one CPU.
const SYNC_WAKE_UP: u64 = 1;

/// The receiving end of a seccomp filter.
pub struct Listener(OwnedFd);

/// A suspended system call.
pub struct Notification {
    id: u64,
    /// The ID of the calling thread, which is the pid for a main thread.
    pub thread_id: u32,
    pub syscall_number: i64,
    pub args: [u64; 6],
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        // Linux before 6.6 rejects the flag, which only affects speed.
        // SAFETY: This request takes its argument by value.
        unsafe {
            libc::ioctl(
                descriptor.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        Self(descriptor)
    }

    /// Waits for a notification. Returns `None` once no process uses the filter, or `stop_pipe`
    /// is readable.
    pub fn receive(&self, stop_pipe: &impl AsFd) -> io::Result<Option<Notification>> {
        loop {
            match self.try_receive(stop_pipe) {
                // ENOENT means that a signal has interrupted the system call.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT)) => {}
                result => return result,
            }
        }
    }

    fn try_receive(&self, stop_pipe: &impl AsFd) -> io::Result<Option<Notification>> {
        let mut descriptors = [
            PollFd::new(&self.0, PollFlags::IN),
            PollFd::new(stop_pipe, PollFlags::IN),
        ];
        poll(&mut descriptors, None)?;
        let [listener_events, stop_events] = descriptors.map(|descriptor| descriptor.revents());
        if listener_events.contains(PollFlags::HUP) || !stop_events.is_empty() {
            return Ok(None);
        }
        if !listener_events.contains(PollFlags::IN) {
            // The kernel reports POLLERR if a signal has interrupted this thread.
            return Err(io::Error::from_raw_os_error(libc::EINTR));
        }
        // SAFETY: The structure consists of integers, and the kernel requires it to be zeroed.
        let mut raw: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: The request writes one `seccomp_notif`.
        let status = unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &raw mut raw,
            )
        };
        check_status(status as isize)?;
        Ok(Some(Notification {
            id: raw.id,
            thread_id: raw.pid,
            syscall_number: raw.data.nr.into(),
            args: raw.data.args,
        }))
    }

    /// Makes `descriptor` in the suspended process refer to `file`. Fails before Linux 5.9.
    pub fn replace_descriptor(
        &self,
        notification: &Notification,
        descriptor: u32,
        file: &impl AsRawFd,
    ) -> io::Result<()> {
        let request = libc::seccomp_notif_addfd {
            id: notification.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: descriptor,
            newfd_flags: 0,
        };
        // SAFETY: The request reads one `seccomp_notif_addfd`.
        let status = unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &raw const request,
            )
        };
        check_status(status as isize)
    }

    /// Lets the system call proceed.
    pub fn resume(&self, notification: &Notification) -> io::Result<()> {
        let mut response = libc::seccomp_notif_resp {
            id: notification.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        loop {
            // SAFETY: The request reads one `seccomp_notif_resp`.
            let status = unsafe {
                libc::ioctl(
                    self.0.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_SEND,
                    &raw mut response,
                )
            };
            match check_status(status as isize) {
                Err(error) if error.raw_os_error() == Some(libc::EINTR) => {}
                // ENOENT means that the process was killed or interrupted.
                Err(error) if error.raw_os_error() != Some(libc::ENOENT) => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}

pub fn get_page_size() -> u64 {
    // SAFETY: The call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Fills `buffer` from `address` in the process `pid`.
pub fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        iov_len: buffer.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: buffer.len(),
    };
    // SAFETY: The call writes only to `local`, which describes `buffer`.
    let byte_count = unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) };
    check_byte_count(byte_count, buffer.len())
}

/// Writes `bytes` to `address` in the process `pid`, which must be another process.
pub fn write_memory(pid: u32, address: u64, bytes: &[u8]) -> io::Result<()> {
    if pid == std::process::id() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let local = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let remote = libc::iovec {
        iov_base: address as *mut _,
        iov_len: bytes.len(),
    };
    // SAFETY: In this process the call only reads `local`, which describes `bytes`.
    let byte_count = unsafe { libc::process_vm_writev(pid as i32, &local, 1, &remote, 1, 0) };
    check_byte_count(byte_count, bytes.len())
}

/// Whether the process `pid` has a finite `RLIMIT_FSIZE`.
pub fn has_file_size_limit(pid: u32) -> io::Result<bool> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: A null pointer leaves the limit unchanged, and the call writes one `rlimit`.
    let status = unsafe {
        libc::prlimit(
            pid as i32,
            libc::RLIMIT_FSIZE,
            std::ptr::null(),
            &raw mut limit,
        )
    };
    check_status(status as isize)?;
    Ok(limit.rlim_cur != libc::RLIM_INFINITY)
}

/// Returns the wait status of a process once its parent has reaped it. Fails before Linux 6.15.
pub fn get_wait_status(pidfd: &OwnedFd) -> io::Result<Option<i32>> {
    let mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: The structure consists of integers.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = mask;
    // SAFETY: The request reads and writes one `pidfd_info`.
    check_status(
        unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) } as isize,
    )?;
    Ok((info.mask & mask != 0).then_some(info.exit_code))
}

fn check_status(status: isize) -> io::Result<()> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn check_byte_count(byte_count: isize, expected_count: usize) -> io::Result<()> {
    check_status(byte_count)?;
    if byte_count as usize == expected_count {
        Ok(())
    } else {
        Err(io::Error::from_raw_os_error(libc::EFAULT))
    }
}
