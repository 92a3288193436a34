//! Receives the plugin's events, on one thread per connection.

use std::io::{self, BufRead, BufReader, IoSliceMut, PipeReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::Scope;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;

use super::connection_tracker::ConnectionTracker;
use super::events::{Event, LitId, LitTestId};
use super::handler::EventHandler;
use super::monitor::{
    FilterSettings, LeakedProcess, MonitorContext, MonitorOptions, WorkerMonitor,
};
use crate::sys::process_tree;

/// The time between SIGTERM and SIGKILL for workers whose main process has died.
const ORPHAN_GRACE_PERIOD: Duration = Duration::from_millis(200);

pub(super) struct EventServer<'a> {
    handler: &'a dyn EventHandler,
    context: MonitorContext<'a>,
    /// Becomes readable when the server must stop.
    stop_pipe: PipeReader,
    tracker: Mutex<ConnectionTracker>,
    workers: Mutex<Vec<(LitId, Arc<WorkerMonitor>)>>,
    /// The number of open connections, plus one while new connections are accepted.
    active_count: Mutex<usize>,
    connection_closed: Condvar,
}

#[derive(Serialize)]
struct PlanReply {
    deselected_ids: Vec<LitTestId>,
    seccomp: Option<FilterSettings>,
}

/// The state of one connection.
#[derive(Default)]
struct Peer {
    lit_id: LitId,
    pid: u32,
    monitor: Option<Arc<WorkerMonitor>>,
}

impl<'a> EventServer<'a> {
    pub fn new(
        handler: &'a dyn EventHandler,
        session_directory: &Path,
        options: MonitorOptions,
        stop_pipe: PipeReader,
    ) -> Self {
        Self {
            handler,
            context: MonitorContext::new(handler, session_directory, options),
            stop_pipe,
            tracker: Mutex::default(),
            workers: Mutex::default(),
            active_count: Mutex::new(1),
            connection_closed: Condvar::new(),
        }
    }

    /// Serves connections until the write end of `stop_pipe` is closed.
    pub fn accept_connections<'scope>(
        &'scope self,
        listener: UnixListener,
        scope: &'scope Scope<'scope, '_>,
    ) {
        loop {
            match self.accept_connection(&listener) {
                Ok(Some(stream)) => {
                    *self.active_count.lock() += 1;
                    scope.spawn(move || self.serve_connection(&stream, scope));
                }
                Ok(None) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    self.handler.handle_error(format!(
                        "cannot accept a connection from lit: {error}; raise `ulimit -n` or use \
                         fewer workers"
                    ));
                    // lit would replace each rejected worker with another one, indefinitely.
                    self.terminate_connected_processes();
                    break;
                }
            }
        }
        self.decrement_active_count();
    }

    fn accept_connection(&self, listener: &UnixListener) -> io::Result<Option<UnixStream>> {
        let mut descriptors = [
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(&self.stop_pipe, PollFlags::IN),
        ];
        poll(&mut descriptors, None)?;
        if descriptors[0].revents().is_empty() {
            return Ok(None);
        }
        Ok(Some(listener.accept()?.0))
    }

    fn serve_connection<'scope>(
        &'scope self,
        stream: &UnixStream,
        scope: &'scope Scope<'scope, '_>,
    ) {
        let mut peer = Peer::default();
        let mut reader = BufReader::new(SocketReader {
            stream,
            descriptor: None,
        });
        let mut line = Vec::new();
        // A read error or an incomplete line means that the process was killed.
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            let descriptor = &mut reader.get_mut().descriptor;
            let reply = serde_json::from_slice(&line)
                .context("the plugin sent an invalid event; please report this")
                .and_then(|event| self.handle_event(event, &mut peer, descriptor, scope));
            match reply {
                // If the write fails, the next read detects the closed connection.
                Ok(Some(reply)) => _ = (&*stream).write_all((reply + "\n").as_bytes()),
                Ok(None) => {}
                Err(error) => {
                    self.handler.handle_error(format!("{error:#}"));
                    break;
                }
            }
            line.clear();
        }
        let orphan_pids = self
            .tracker
            .lock()
            .record_disconnect(&peer.lit_id, peer.pid);
        if !orphan_pids.is_empty() {
            process_tree::terminate_tree(&orphan_pids, ORPHAN_GRACE_PERIOD);
        }
        self.decrement_active_count();
    }

    /// Returns the reply, if the event has one.
    fn handle_event<'scope>(
        &'scope self,
        event: Event,
        peer: &mut Peer,
        descriptor: &mut Option<OwnedFd>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<Option<String>> {
        let lit_id = &peer.lit_id;
        match event {
            Event::Hello { lit_id, pid } => (peer.lit_id, peer.pid) = (lit_id, pid),
            Event::Start(start) => {
                self.tracker.lock().record_start(lit_id, peer.pid);
                self.handler.handle_start(lit_id, start);
            }
            Event::Discovery(mut discovery) => {
                self.context.prepare_discovery(&mut discovery);
                self.handler.handle_discovery(lit_id, discovery);
            }
            Event::Shard(shard) => self.handler.handle_shard(lit_id, shard),
            Event::Plan(plan) => {
                let reply = PlanReply {
                    seccomp: self.context.prepare_workers(&plan),
                    deselected_ids: self.handler.handle_plan(lit_id, plan),
                };
                return Ok(Some(serde_json::to_string(&reply)?));
            }
            Event::Finish(finish) => {
                self.tracker.lock().record_finish(lit_id);
                self.handler.handle_finish(lit_id, finish);
            }
            Event::Worker { seccomp_error } => {
                if let Some(error) = seccomp_error {
                    let reason = format!("cannot install a seccomp filter: {error}");
                    self.handler.handle_monitor_unavailable(reason);
                }
                self.tracker.lock().set_running_test(lit_id, peer.pid, None);
                let monitor = self.start_monitor(peer, descriptor.take(), scope);
                return Ok(Some(peer.monitor.insert(monitor).get_profile_pattern()));
            }
            Event::TestStart(test_id) => {
                self.tracker
                    .lock()
                    .set_running_test(lit_id, peer.pid, Some(test_id));
            }
            Event::TestEnd(end) => {
                let monitor = peer
                    .monitor
                    .as_ref()
                    .context("a test ended outside a worker")?;
                monitor.end_test(end.id, end.has_unfiltered_process);
                self.handler.handle_test_end(lit_id, end);
                self.deliver_observations(lit_id, monitor);
                self.tracker.lock().set_running_test(lit_id, peer.pid, None);
                return Ok(Some(monitor.get_profile_pattern()));
            }
        }
        Ok(None)
    }

    fn start_monitor<'scope>(
        &'scope self,
        peer: &Peer,
        listener: Option<OwnedFd>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Arc<WorkerMonitor> {
        let monitor = Arc::new(WorkerMonitor::new(&self.context));
        self.workers
            .lock()
            .push((peer.lit_id.clone(), monitor.clone()));
        if let Some(listener) = listener {
            if let Err(error) = monitor.attach(peer.pid) {
                let reason = format!("cannot read the memory of lit's worker: {error}");
                self.handler.handle_monitor_unavailable(reason);
            }
            let monitor = monitor.clone();
            scope.spawn(move || {
                if let Err(error) = monitor.serve_listener(listener, &self.stop_pipe, &self.context)
                {
                    self.handler
                        .handle_error(format!("the process monitor failed: {error}"));
                }
            });
        }
        monitor
    }

    fn deliver_observations(&self, lit_id: &LitId, monitor: &WorkerMonitor) {
        let result = monitor.deliver_observations(&mut |test_id, observation| {
            self.handler
                .handle_observation(lit_id, test_id, observation);
        });
        if let Err(error) = result {
            self.handler
                .handle_error(format!("cannot list the profiles of a test: {error}"));
        }
    }

    /// Delivers the profiles of daemons. Call it after all processes have exited.
    pub fn deliver_late_observations(&self, leaked_processes: &[LeakedProcess]) {
        for (lit_id, monitor) in self.workers.lock().iter() {
            if let Err(error) = monitor.end_run(leaked_processes) {
                self.handler
                    .handle_error(format!("cannot list the remaining profiles: {error}"));
            }
            self.deliver_observations(lit_id, monitor);
        }
    }

    /// Interrupts each lit that only waits for the tests of dead workers.
    pub fn interrupt_stalled_lits(&self) {
        let stalled_lits = self.tracker.lock().take_stalled_lits(Instant::now());
        for lit in stalled_lits {
            for test_id in lit.abandoned_tests {
                self.handler.handle_abandoned_test(&lit.lit_id, test_id);
            }
            process_tree::send_signal(lit.main_pid, lit.signal);
        }
    }

    /// Waits for the connections to close, and terminates the processes that keep one open for
    /// longer than `timeout`.
    pub fn drain_connections(&self, timeout: Duration) {
        let mut active_count = self.active_count.lock();
        let is_active = |count: &mut usize| *count > 0;
        if self
            .connection_closed
            .wait_while_for(&mut active_count, is_active, timeout)
            .timed_out()
        {
            drop(active_count);
            self.terminate_connected_processes();
        }
    }

    fn terminate_connected_processes(&self) {
        let pids = self.tracker.lock().list_connected_pids();
        process_tree::terminate_tree(&pids, Duration::ZERO);
    }

    fn decrement_active_count(&self) {
        *self.active_count.lock() -= 1;
        self.connection_closed.notify_all();
    }
}

/// Reads from a socket, and keeps the last file descriptor that arrived with the data.
struct SocketReader<'a> {
    stream: &'a UnixStream,
    descriptor: Option<OwnedFd>,
}

impl Read for SocketReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut storage = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut storage);
        let buffers = &mut [IoSliceMut::new(buffer)];
        let received = recvmsg(self.stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
                self.descriptor = descriptors.next();
            }
        }
        Ok(received.bytes)
    }
}
