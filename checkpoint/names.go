package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
)

// A file's name says enough to tell whether it may yet be needed. Its random part
// keeps a process that was given up for dead from overwriting anything.
var (
	manifestPattern = regexp.MustCompile(`^(\d+)-[0-9a-f]{16}\.manifest$`)
	statePattern    = regexp.MustCompile(`^([0-9a-f]{16})-(\d+)-(\d+)-(\d+|final)-[0-9a-f]{16}\.state$`)
)

// A position orders the files of a region's tasks.
type position struct {
	attempt int
	barrier uint64
}

// finalBarrier is the position of a final state, which any later checkpoint may take.
const finalBarrier = math.MaxUint64

func (p position) before(q position) bool {
	return cmp.Or(cmp.Compare(p.attempt, q.attempt), cmp.Compare(p.barrier, q.barrier)) < 0
}

// operatorKey stands for a name that may not be fit for a file's.
func operatorKey(operator string) string {
	sum := sha256.Sum256([]byte(operator))
	return hex.EncodeToString(sum[:8])
}

func manifestName(id uint64) string { return fmt.Sprintf("%d-%016x.manifest", id, rand.Uint64()) }

func (s *TaskState) newFileName() string {
	barrier := strconv.FormatUint(s.Barrier, 10)
	if s.Finished {
		barrier = "final"
	}
	return fmt.Sprintf("%s-%d-%d-%s-%016x.state", operatorKey(s.Operator), s.Index, s.Attempt, barrier, rand.Uint64())
}

func isOurs(name string) bool {
	return manifestPattern.MatchString(name) || statePattern.MatchString(name)
}

// The parsers take a number that is too large for the largest, which keeps its file.

func parseManifestName(name string) (id uint64, ok bool) {
	match := manifestPattern.FindStringSubmatch(name)
	if match == nil {
		return 0, false
	}
	id, _ = strconv.ParseUint(match[1], 10, 64)
	return id, true
}

func parseStateName(name string) (key string, index int, at position, ok bool) {
	match := statePattern.FindStringSubmatch(name)
	if match == nil {
		return "", 0, position{}, false
	}
	index, _ = strconv.Atoi(match[2])
	at.attempt, _ = strconv.Atoi(match[3])
	if at.barrier = finalBarrier; match[4] != "final" {
		at.barrier, _ = strconv.ParseUint(match[4], 10, 64)
	}
	return match[1], index, at, true
}
