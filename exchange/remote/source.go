package remote

// lookAhead is read beyond what is asked for. It is enough for the next batch's
// descriptors, and little enough that few payload bytes are copied twice.
const lookAhead = 2 << 10

// A source reads a connection into several places at once.
type source struct {
	conn *Conn
	// scatter fills places in order and then spare, in one system call. It is nil
	// where the connection or the system has none.
	scatter  func(places [][]byte, spare []byte) (int, error)
	spare    [lookAhead]byte
	buffered []byte // the part of spare that has not been asked for yet
	one      [1][]byte
	isData   bool // the batch being read has data
}

func newSource(c *Conn) *source { return &source{conn: c, scatter: scatterReader(c.conn)} }

func (s *source) readFull(place []byte) error {
	s.one[0] = place
	return s.fillFirst(s.one[:])
}

// fillFirst reads until the first place is full, and perhaps on into the others.
// It cuts each place down to what is still to be read.
func (s *source) fillFirst(places [][]byte) error {
	for len(places[0]) > 0 {
		if len(s.buffered) > 0 {
			n := copy(places[0], s.buffered)
			places[0], s.buffered = places[0][n:], s.buffered[n:]
			continue
		}
		filled, n, err := s.read(places)
		if n == 0 && err != nil { // an error that comes with bytes comes again
			return err
		}
		if s.conn.bytesReceived.Add(int64(n)); s.isData {
			s.conn.watchdog.data.Inc()
		}
		for i := range filled {
			part := min(n, len(filled[i]))
			filled[i], n = filled[i][part:], n-part
		}
		s.buffered = s.spare[:n]
	}
	return nil
}

func (s *source) endBatch() {
	if s.isData {
		s.isData = false
		s.conn.watchdog.data.Inc()
	} else {
		s.conn.watchdog.bareBatches.Inc()
	}
}

// read reads once, into the places that it returns and then into spare.
func (s *source) read(places [][]byte) (filled [][]byte, n int, err error) {
	switch {
	case s.scatter != nil:
		n, err = s.scatter(places, s.spare[:])
		return places, n, err
	case len(places[0]) >= lookAhead:
		n, err = s.conn.conn.Read(places[0])
		return places[:1], n, err
	}
	n, err = s.conn.conn.Read(s.spare[:])
	return nil, n, err
}
