// Package remote carries the channels of package exchange between processes.
//
// Both processes call [Open] on their end of a net.Conn, which may be TCP, TLS,
// a Unix socket or anything else that is ordered and reliable. The producer
// offers a writer's channel under a [Name]; the consumer requests that name and
// gives the result to a gate. Any number of channels, in both directions, share
// the connection, and it outlives them.
//
// Nothing is sent until the receiver has a buffer for it, so a stalled channel
// never holds up its neighbours, and payloads stay inside the budget at both ends.
//
// The package opens no listener and authenticates nobody. A peer can read what
// was offered to its own connection, and nothing else. docs/wire-format.md
// describes the protocol and its limits.
package remote
