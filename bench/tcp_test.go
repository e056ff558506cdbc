package bench

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

const largeWrite = 256 << 10

func listenLoopback(b *testing.B) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	b.Cleanup(func() { listener.Close() })
	return listener
}

// loopbackPair returns the two ends of a TCP connection, which b's cleanup closes.
func loopbackPair(b *testing.B) (client, server net.Conn) {
	listener := listenLoopback(b)
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(b, err)
	b.Cleanup(func() { client.Close() })
	server, err = listener.Accept()
	require.NoError(b, err)
	b.Cleanup(func() { server.Close() })
	return client, server
}

// byteStream carries packed records in reads and writes of one size, as bufio
// would, but with no call per record.
type byteStream struct {
	records recordMaker
	writer  io.Writer
	reader  io.Reader
	ioSize  int
	out, in []byte
	partial []byte
}

func newByteStream(records recordMaker, writer io.Writer, reader io.Reader, ioSize int) *byteStream {
	return &byteStream{
		records: records, writer: writer, reader: reader, ioSize: ioSize,
		out:     make([]byte, 0, ioSize+lengthSize+records.size), // The last record may hang over.
		in:      make([]byte, ioSize),
		partial: make([]byte, 0, lengthSize+records.size),
	}
}

func (s *byteStream) send(n int) error {
	for out, next := s.out, 0; next < n || len(out) > 0; {
		out, next = s.records.pack(out, next, n)
		written, err := s.writer.Write(out[:min(len(out), s.ioSize)])
		if err != nil {
			return err
		}
		out = append(out[:0], out[written:]...)
	}
	return nil
}

func (s *byteStream) receive(n int) (recordTally, error) {
	scanner := recordScanner{partial: s.partial}
	for scanner.tally.count < n {
		read, err := s.reader.Read(s.in)
		if err != nil {
			return scanner.tally, err
		}
		scanner.scan(s.in[:read])
	}
	return scanner.tally, nil
}

// openRawRecords is a bare connection: no streams, no credit, no flush timer.
func openRawRecords(b *testing.B, records recordMaker, _ int) []recordStream {
	client, server := loopbackPair(b)
	return []recordStream{newByteStream(records, client, server, largeWrite)}
}

// rawStream is the limit for a connection. Its producer copies no record: it
// writes bytes that were packed beforehand, and that repeat after period.
type rawStream struct {
	*byteStream
	packed []byte
	period int
}

func openRaw(b *testing.B, records recordMaker, _ int) []recordStream {
	client, server := loopbackPair(b)
	return []recordStream{newRawStream(records, client, server)}
}

func newRawStream(records recordMaker, writer io.Writer, reader io.Reader) *rawStream {
	period := distinctRecords * (lengthSize + records.size)
	packed, _ := records.pack(make([]byte, 0, largeWrite+2*period), 0, largeWrite)
	return &rawStream{newByteStream(records, writer, reader, largeWrite), packed, period}
}

func (s *rawStream) send(n int) error {
	for left, offset := int64(n)*int64(lengthSize+s.records.size), 0; left > 0; left -= largeWrite {
		if _, err := s.writer.Write(s.packed[offset:][:min(left, largeWrite)]); err != nil {
			return err
		}
		offset = (offset + largeWrite) % s.period
	}
	return nil
}
