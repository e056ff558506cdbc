// Package channel is what lies between a writer and a gate.
//
// A local channel is one [Queue]. A remote channel is two: the connection
// consumes the writer's queue, and at the far end produces into a second one,
// whose buffers an [Inlet] provides as credit.
//
//	local   Writer -> Queue -> Gate
//	remote  Writer -> Queue -> connection -> Inlet, Queue -> Gate
//
// The rules are in packages admit, align and credit. This one has the memory and
// the locks, which are taken in this order:
//
//  1. Writer.mu, Gate.mu, a flusher's, or a connection's outgoing.mu
//  2. Credits.mu
//  3. Conn.mu, or Snapshot.mu
//  4. Queue.mu, or Account.mu
//  5. Large.mu
//  6. a Recycler's, a roster's, or the budget's
//
// No callback runs, and no memory is released, while a queue is locked.
package channel
