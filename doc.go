// Package headrace is the root of a library for stream processors: records move
// between tasks inside a fixed memory budget and a chosen delay, and a failure
// restarts only what it touched. It has no code of its own.
//
//   - [github.com/headrace/headrace/exchange] has writers, gates and barriers,
//     and [github.com/headrace/headrace/exchange/remote] carries them over a connection.
//   - [github.com/headrace/headrace/pool] is the budget that they draw on.
//   - [github.com/headrace/headrace/debloat] sizes the data in flight.
//   - [github.com/headrace/headrace/restart] says whether and when to try again.
//   - [github.com/headrace/headrace/failover] says what to restart, and
//     [github.com/headrace/headrace/failover/supervisor] does it.
//   - [github.com/headrace/headrace/config] reads Apache Flink's settings.
package headrace
