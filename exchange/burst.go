package exchange

// A burst spares records the atomic operation that publishes each. The first
// record for a target is published as usual, which starts the flush timer.
type burst struct {
	isOpen   bool
	explicit bool      // Writer.Burst is under way
	deferred []*cursor // that may hold records which are not published
	flushes  uint32    // that the timer had made when the burst last looked

	gate *Gate // whose loop the writer is an output of, or nil
	mark int64 // records that the gate had read at that last look
}

// Burst calls write, and publishes together all that it writes meanwhile, to any
// targets. Use it in a source that has many small records at hand.
// [Gate.Records] does it by itself for the writers that it is given.
//
// The flush timer cannot reach the records of a burst until the next write, so
// write must not wait for anything but this writer. Writes in a burst look at their
// context once for each segment and flush timeout.
func (w *Writer) Burst(write func() error) error {
	if w.burst.explicit || w.flusher.timeout == 0 {
		return write()
	}
	wasOpen := w.burst.isOpen
	if !wasOpen {
		w.burst.flushes = w.flusher.fired.Load()
	}
	w.burst.isOpen, w.burst.explicit = true, true
	defer func() {
		w.burst.isOpen, w.burst.explicit = wasOpen, false
		w.publishBurst()
	}()
	return write()
}

func (b *burst) include(c *cursor) {
	if !c.deferred {
		c.deferred, b.deferred = true, append(b.deferred, c)
	}
}

// interrupt has the gate's loop look at the writer before its next record.
func (b *burst) interrupt() {
	if b.gate != nil {
		b.gate.stop = 0
	}
}

// catchUp publishes what a burst has held back of c. The next write hears of any alert.
func (w *Writer) catchUp(c *cursor) {
	if c.position != c.published && c.publish() {
		if c.tail.Raise(); w.flusher.timeout > 0 {
			c.flush() // the timer has come, and could not see these records
		}
	}
}

func (w *Writer) publishBurst() {
	for _, c := range w.burst.deferred {
		c.deferred = false
		w.catchUp(c)
	}
	w.burst.deferred = w.burst.deferred[:0]
}

// publishBursts comes before a wait, which holds up the task's other writers too.
func (w *Writer) publishBursts() {
	if w.publishBurst(); w.burst.gate != nil {
		w.burst.gate.publishOutputs()
	}
}

// flushBurst follows the flush timer, which could not see what was held back.
func (w *Writer) flushBurst() {
	for _, c := range w.burst.deferred {
		if c.deferred = false; c.position != c.published {
			c.publish()
			c.tail.Raise()
			c.flush()
		}
	}
	w.burst.deferred = w.burst.deferred[:0]
	if w.burst.isOpen = w.burst.explicit; w.burst.explicit {
		w.burst.flushes = w.flusher.fired.Load()
	}
}

// tend is called by a gate's loop between records. A task that reads only a few
// between two flushes gains nothing by bursts, and may be one that waits.
func (w *Writer) tend(records int64) {
	const brisk = 32
	b := &w.burst
	isBrisk := records-b.mark >= brisk && w.flusher.timeout != 0
	if fired := w.flusher.fired.Load(); fired != b.flushes {
		w.flushBurst()
		b.flushes, b.mark = fired, records
	}
	b.isOpen = b.isOpen || isBrisk
}
