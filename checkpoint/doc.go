// Package checkpoint saves a consistent copy of a running job's state, and gives it
// back after a failure, so that each record takes effect exactly once.
//
// A [Coordinator] sends each task an [Order] when it is time to save its state, and
// again when that state is durable and the task may commit its output. The task
// answers with a [Report]. Both are plain values that encoding/json can carry to
// another process. The state goes to a [Store], such as a [Folder].
//
// A host with a runtime of its own can drive the coordinator's two halves itself.
// The [Tracker] makes every decision, with no goroutine, clock or I/O, and the
// [Archive] keeps checkpoints in a store.
//
// docs/checkpoints.md says what tasks must do, and docs/checkpoint-format.md what is stored.
package checkpoint
