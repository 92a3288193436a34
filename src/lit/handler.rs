//! The interface through which a run receives the plugin's events.

use super::events::{Discovery, Finish, LitId, LitTestId, Plan, Shard, Start, TestEnd};
use super::observation::{ProgramInspector, TestObservation};

/// Called from one thread per lit process. A worker starts its next test only after the calls for
/// its previous test have returned.
pub trait EventHandler: ProgramInspector {
    fn handle_start(&self, lit_id: &LitId, start: Start);
    fn handle_discovery(&self, lit_id: &LitId, discovery: Discovery);
    fn handle_shard(&self, lit_id: &LitId, shard: Shard);
    /// Returns the planned tests that must not run.
    fn handle_plan(&self, lit_id: &LitId, plan: Plan) -> Vec<LitTestId>;
    fn handle_test_end(&self, lit_id: &LitId, end: TestEnd);
    /// Follows [`EventHandler::handle_test_end`] for the same test.
    fn handle_observation(&self, lit_id: &LitId, test_id: LitTestId, observation: TestObservation);
    fn handle_finish(&self, lit_id: &LitId, finish: Finish);
    /// The worker died while it ran the test.
    fn handle_abandoned_test(&self, lit_id: &LitId, test_id: LitTestId);
    /// A worker runs without the process monitor although it was requested.
    fn handle_monitor_unavailable(&self, reason: String);
    /// Events or profiles were lost, so the run is incomplete.
    fn handle_error(&self, message: String);
}
