//! The system calls that the monitor receives, and the BPF program that selects them.
//!
//! A signal handler without `SA_RESTART` makes a suspended call fail with `EINTR`. That rules out
//! `execve`, `fork` and `exit_group`, whose callers do not retry. A new program has no handlers yet,
//! the C library ignores the result of `set_robust_list`, and a blocking lock is interruptible
//! anyway.

use serde::Serialize;

use crate::lit::file_access::AccessKind;

/// `AUDIT_ARCH_*` of this machine. The monitor is unavailable on other architectures.
const AUDIT_ARCH: Option<u32> = cfg_select! {
    target_arch = "x86_64" => { Some(0xc000_003e) }
    all(target_arch = "aarch64", target_endian = "little") => { Some(0xc000_00b7) }
    _ => { None }
};

const AUDIT_ARCH_I386: u32 = 0x4000_0003;

/// The indexes of the arguments that name a file.
#[derive(Clone, Copy)]
pub struct PathArguments {
    /// A directory file descriptor, or `None` for the working directory.
    pub directory: Option<usize>,
    pub path: usize,
}

const PATH: PathArguments = PathArguments {
    directory: None,
    path: 0,
};
const PATH_AT: PathArguments = PathArguments {
    directory: Some(0),
    path: 1,
};

#[derive(Clone, Copy)]
pub enum Syscall {
    /// The C library of a new program sets up its thread-local storage.
    ProgramStart,
    /// A process, a thread or a forked child starts.
    SetRobustList,
    Lock,
    /// `rt_sigaction` for `SIGCHLD`.
    SetChildHandler,
    /// The flags follow the path.
    Open(PathArguments),
    /// `openat2`, whose flags are the first field of a structure.
    OpenWithStructure,
    Access(PathArguments, AccessKind),
    /// The first path is read under another name from now on.
    Rename(PathArguments),
    CreateSymlink,
    /// `io_uring_setup`. The filter does not see the operations of the ring.
    Unobservable,
}

/// Restricts a notification to some values of one argument.
#[derive(Clone, Copy)]
enum Condition {
    Always,
    Equals { index: u32, value: i32 },
    HasNoFlag { index: u32, flag: i32 },
}

type Rule = (libc::c_long, Syscall, Condition);

#[cfg(target_arch = "x86_64")]
const ARCH_SET_FS: i32 = 0x1002;
/// `set_thread_area` on i386, where it starts a program. No 64-bit rule has this number.
const I386_PROGRAM_START: i64 = 243;

#[rustfmt::skip]
const PROCESS_RULES: &[Rule] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_arch_prctl, Syscall::ProgramStart, Condition::Equals { index: 0, value: ARCH_SET_FS }),
    #[cfg(not(target_arch = "x86_64"))]
    (libc::SYS_set_tid_address, Syscall::ProgramStart, Condition::Always),
    (libc::SYS_set_robust_list, Syscall::SetRobustList, Condition::Always),
    (libc::SYS_fcntl, Syscall::Lock, Condition::Equals { index: 1, value: libc::F_SETLKW }),
    (libc::SYS_flock, Syscall::Lock, Condition::Equals { index: 1, value: libc::LOCK_EX }),
];

const STAT: Syscall = Syscall::Access(PATH, AccessKind::Stat);
const STAT_AT: Syscall = Syscall::Access(PATH_AT, AccessKind::Stat);

#[rustfmt::skip]
const FILE_RULES: &[Rule] = &[
    (libc::SYS_rt_sigaction, Syscall::SetChildHandler, Condition::Equals { index: 0, value: libc::SIGCHLD }),
    (libc::SYS_execve, Syscall::Access(PATH, AccessKind::Execute), Condition::Always),
    (libc::SYS_execveat, Syscall::Access(PATH_AT, AccessKind::Execute), Condition::Always),
    (libc::SYS_openat, Syscall::Open(PATH_AT), Condition::Always),
    (libc::SYS_openat2, Syscall::OpenWithStructure, Condition::Always),
    // With `AT_EMPTY_PATH` these two implement `fstat`.
    (libc::SYS_newfstatat, STAT_AT, Condition::HasNoFlag { index: 3, flag: libc::AT_EMPTY_PATH }),
    (libc::SYS_statx, STAT_AT, Condition::HasNoFlag { index: 2, flag: libc::AT_EMPTY_PATH }),
    (libc::SYS_faccessat, STAT_AT, Condition::Always),
    (libc::SYS_faccessat2, STAT_AT, Condition::Always),
    (libc::SYS_readlinkat, STAT_AT, Condition::Always),
    (libc::SYS_chdir, STAT, Condition::Always),
    (libc::SYS_linkat, Syscall::Rename(PATH_AT), Condition::Always),
    (libc::SYS_renameat2, Syscall::Rename(PATH_AT), Condition::Always),
    (libc::SYS_symlinkat, Syscall::CreateSymlink, Condition::Always),
    (libc::SYS_io_uring_setup, Syscall::Unobservable, Condition::Always),
];

/// The calls that newer architectures lack.
const LEGACY_FILE_RULES: &[Rule] = cfg_select! {
    target_arch = "x86_64" => {
        &[
            (libc::SYS_open, Syscall::Open(PATH), Condition::Always),
            (libc::SYS_stat, STAT, Condition::Always),
            (libc::SYS_lstat, STAT, Condition::Always),
            (libc::SYS_access, STAT, Condition::Always),
            (libc::SYS_readlink, STAT, Condition::Always),
            (libc::SYS_link, Syscall::Rename(PATH), Condition::Always),
            (libc::SYS_rename, Syscall::Rename(PATH), Condition::Always),
            (libc::SYS_renameat, Syscall::Rename(PATH_AT), Condition::Always),
            (libc::SYS_symlink, Syscall::CreateSymlink, Condition::Always),
        ]
    }
    _ => { &[] }
};

pub fn find_syscall(number: i64) -> Option<Syscall> {
    if number == I386_PROGRAM_START {
        return Some(Syscall::ProgramStart);
    }
    let mut rules = PROCESS_RULES
        .iter()
        .chain(FILE_RULES)
        .chain(LEGACY_FILE_RULES);
    rules.find(|rule| rule.0 == number).map(|rule| rule.1)
}

/// What the plugin needs to install the filter.
#[derive(Serialize)]
pub struct FilterSettings {
    syscall_number: libc::c_long,
    /// The flags to try, in order.
    flag_sets: [libc::c_ulong; 2],
    /// An array of `sock_filter`.
    instructions: Vec<u8>,
    /// The names of the programs that must run without the filter.
    privileged_programs: Vec<String>,
}

impl FilterSettings {
    /// Returns `None` on an unsupported architecture.
    pub fn new(observes_files: bool, privileged_programs: Vec<String>) -> Option<Self> {
        let mut rules = PROCESS_RULES.to_vec();
        if observes_files {
            rules.extend(FILE_RULES.iter().chain(LEGACY_FILE_RULES));
        }
        // `TSYNC_ESRCH` has no effect here. It makes Linux before 5.7 reject the filter, because
        // the monitor cannot resume a call before 5.5. `SPEC_ALLOW` keeps the kernel from
        // enabling slow speculation mitigations.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
            | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH
            | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        Some(Self {
            syscall_number: libc::SYS_seccomp,
            flag_sets: [flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags],
            instructions: assemble_filter(AUDIT_ARCH?, &rules),
            privileged_programs,
        })
    }
}

fn assemble_filter(architecture: u32, rules: &[Rule]) -> Vec<u8> {
    const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
    const JUMP_IF_EQUAL: u32 = libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K;
    const JUMP_IF_SET: u32 = libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K;
    const RETURN: u32 = libc::BPF_RET | libc::BPF_K;
    // The offsets in `seccomp_data`.
    const NUMBER_OFFSET: u32 = 0;
    const ARCHITECTURE_OFFSET: u32 = 4;
    const ARGUMENTS_OFFSET: u32 = 16;

    let mut bytes = Vec::new();
    let mut emit = |opcode: u32, operand: u32, skip_if_true: u8, skip_if_false: u8| {
        bytes.extend((opcode as u16).to_ne_bytes());
        bytes.extend([skip_if_true, skip_if_false]);
        bytes.extend(operand.to_ne_bytes());
    };
    emit(LOAD, ARCHITECTURE_OFFSET, 0, 0);
    emit(JUMP_IF_EQUAL, architecture, 5, 0);
    emit(JUMP_IF_EQUAL, AUDIT_ARCH_I386, 0, 3);
    emit(LOAD, NUMBER_OFFSET, 0, 0);
    emit(JUMP_IF_EQUAL, I386_PROGRAM_START as u32, 0, 1);
    emit(RETURN, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    emit(RETURN, libc::SECCOMP_RET_ALLOW, 0, 0);
    emit(LOAD, NUMBER_OFFSET, 0, 0);
    for &(number, _, condition) in rules {
        let (index, opcode, operand, skip_if_true) = match condition {
            Condition::Always => {
                emit(JUMP_IF_EQUAL, number as u32, 0, 1);
                emit(RETURN, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
                continue;
            }
            Condition::Equals { index, value } => (index, JUMP_IF_EQUAL, value, 0),
            Condition::HasNoFlag { index, flag } => (index, JUMP_IF_SET, flag, 1),
        };
        emit(JUMP_IF_EQUAL, number as u32, 0, 4);
        emit(LOAD, ARGUMENTS_OFFSET + 8 * index, 0, 0);
        emit(opcode, operand as u32, skip_if_true, 1 - skip_if_true);
        emit(RETURN, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
        emit(RETURN, libc::SECCOMP_RET_ALLOW, 0, 0);
    }
    emit(RETURN, libc::SECCOMP_RET_ALLOW, 0, 0);
    bytes
}
