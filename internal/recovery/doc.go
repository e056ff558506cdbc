// Package recovery makes every decision about a job's attempts: when a region
// starts, what a failure costs, and what is cancelled and restarted. It has no
// goroutine, lock or clock. Package supervisor drives it for one process, and an
// elected leader can drive it for many.
//
// An attempt of a region has a part on each [Worker] that runs some of its tasks,
// and has ended when all of its parts have. Package part runs one. A driver
// repeats this turn, whenever reports have come or [Machine.Deadline] has passed:
//
//	for _, report := range reports {
//		err = m.Tell(now, report)
//	}
//	m.Expire(now)
//	m.Decide(now)
//	for _, answer := range m.Answers() { ... }
//	if ended, err := m.Result(); ended { ... }
//
// A [Report], an [Answer] other than [Emit], and a [History] keep their meaning
// through encoding/json. The reports of one part must arrive in order, and so must
// the answers for one worker. A report that is repeated or outdated changes nothing.
package recovery
