package spill

// An extent is a run of one target's blocks in a file.
type extent struct {
	offset, size int64
	first        header // so that a short stream takes one read
}

// A layout decides where in a file each target's blocks go. A target reserves room
// in extents that double, so it is read in long runs, and the index grows only with
// the logarithm of the data. Room that stays unused is a hole in the file. Invariants:
//   - No two extents overlap, and a block lies within one.
//   - The room that a target has reserved and not used is at most what it has used, or leastRoom.
type layout struct {
	leastRoom int64
	end       int64 // of all that is reserved
	targets   []placed
}

type placed struct {
	extents    []extent
	room, size int64 // left in the last extent, and used in all
}

// place returns the offset for a block, and the extent if the block begins it. If the
// target's stream has ended, rest is the size of its blocks from this one on, and otherwise 0.
func (l *layout) place(target int, size, rest int64) (offset int64, begins *extent) {
	t := &l.targets[target]
	if size > t.room {
		if rest == 0 {
			rest = size + max(t.size, l.leastRoom)
		}
		if n := len(t.extents); n > 0 && t.extents[n-1].offset+t.extents[n-1].size+t.room == l.end {
			l.end -= t.room // nothing lies behind it, so it can grow
		} else {
			t.extents = append(t.extents, extent{offset: l.end})
			begins = &t.extents[n]
		}
		l.end, t.room = l.end+rest, rest
	}
	last := &t.extents[len(t.extents)-1]
	offset = last.offset + last.size
	last.size, t.size, t.room = last.size+size, t.size+size, t.room-size
	return offset, begins
}

// An index is what is kept of a layout.
type index struct {
	extents []extent
	starts  []int32 // of each target's extents, and the end of the last
}

func (l *layout) index() *index {
	starts := make([]int32, len(l.targets)+1)
	for i, t := range l.targets {
		starts[i+1] = starts[i] + int32(len(t.extents))
	}
	extents := make([]extent, 0, starts[len(l.targets)])
	for _, t := range l.targets {
		extents = append(extents, t.extents...)
	}
	return &index{extents, starts}
}

func (x *index) of(target int) []extent { return x.extents[x.starts[target]:x.starts[target+1]] }
