// Package invariants tells whether the build has the invariants tag or the race
// detector, either of which turns on poisoning and leak tracing.
package invariants
