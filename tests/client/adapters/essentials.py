from acrfence.adapter_tests import Contract
from acrfence.adapter_tests._receipts import Conversations


class Essentials(Conversations):
    """For another way into an adapter that has passed the whole contract."""

    test_a_killed_process_pays_once = Contract.test_a_killed_process_pays_again_only_without_the_fence
    test_a_rewind_is_replayed = Contract.test_a_rewind_replays_only_what_it_passed_and_the_agent_goes_on
    test_subagents_and_parallel_calls_run = Contract.test_subagents_run_with_no_hold
    test_summarised_history_runs = Contract.test_summarised_history_runs_with_no_hold
    test_one_approval_runs_once = Contract.test_one_approval_resumed_twice_runs_once
    test_lost_notes_are_no_rollback = Contract.test_a_history_that_lost_its_notes_is_no_rollback
    test_an_undo_runs_once = Contract.test_a_fork_that_is_approved_with_undo_undoes_once_and_then_runs
