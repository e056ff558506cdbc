// Package channel is what lies between a writer and a gate.
//
// A local channel is one [Queue]. A remote channel is two: the connection
// consumes the writer's queue, and at the far end produces into a second one,
// whose buffers an [Inlet] provides as credit.
//
//	local   Writer -> Queue -> Gate
//	remote  Writer -> Queue -> connection -> Inlet, Queue -> Gate
//
// Locks are taken in this order: a writer's or a gate's, then Credits.mu, then
// Queue.mu, then the pool's. Callbacks run with no queue locked.
package channel
