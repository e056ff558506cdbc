package bench

import (
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// grpcEnds is one call, in which the server streams to the client.
type grpcEnds struct {
	server grpc.ServerStream
	client grpc.ClientStream
}

// openGRPC starts that many calls on one connection.
func openGRPC(b *testing.B, listener net.Listener, calls int, serverOptions []grpc.ServerOption, dialOptions []grpc.DialOption) []grpcEnds {
	accepted := make(chan grpc.ServerStream, calls)
	server := grpc.NewServer(append(serverOptions,
		grpc.ForceServerCodecV2(rawCodec{}),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			accepted <- stream
			<-stream.Context().Done()
			return nil
		}))...)
	go server.Serve(listener) //nolint:errcheck // A failure shows in the calls.
	b.Cleanup(server.Stop)

	client, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), append(dialOptions,
		grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{})))...)
	require.NoError(b, err)
	b.Cleanup(func() { client.Close() })

	ends := make([]grpcEnds, calls)
	for i := range ends {
		stream, err := client.NewStream(b.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, "/bench.Records/Stream")
		require.NoError(b, err)
		ends[i] = grpcEnds{client: stream, server: <-accepted}
	}
	return ends
}

// rawCodec copies nothing. It sends buffers as they are, and tallies a message
// where gRPC received it.
type rawCodec struct{}

func (rawCodec) Name() string { return "raw" }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	return *message.(*mem.BufferSlice), nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, into any) error {
	switch into := into.(type) {
	case *recordScanner:
		for _, piece := range data {
			into.scan(piece.ReadOnlyData())
		}
	case *recordTally:
		if len(data) == 1 {
			into.add(data[0].ReadOnlyData())
		} else {
			record := data.MaterializeToBuffer(unzeroedSegments)
			into.add(record.ReadOnlyData())
			record.Free()
		}
	}
	return nil
}

// unzeroedPool is a mem.BufferPool that, unlike gRPC's own, does not clear what
// it hands out. All its buffers have one capacity.
type unzeroedPool struct {
	pool     sync.Pool
	capacity int
}

var unzeroedSegments = &unzeroedPool{capacity: segmentSize}

func (p *unzeroedPool) Get(length int) *[]byte {
	buffer, ok := p.pool.Get().(*[]byte)
	if !ok || cap(*buffer) < length {
		buffer = new(make([]byte, max(length, p.capacity)))
	}
	*buffer = (*buffer)[:length]
	return buffer
}

func (p *unzeroedPool) Put(buffer *[]byte) { p.pool.Put(buffer) }

// grpcRecordStream sends each record as a message, with gRPC's default settings.
type grpcRecordStream struct {
	grpcEnds
	messages [distinctRecords]mem.BufferSlice
}

func openGRPCRecord(b *testing.B, records recordMaker, _ int) []recordStream {
	s := &grpcRecordStream{grpcEnds: openGRPC(b, listenLoopback(b), 1, nil, nil)[0]}
	for i := range s.messages {
		s.messages[i] = mem.BufferSlice{mem.SliceBuffer(records.at(i))}
	}
	return []recordStream{s}
}

func (s *grpcRecordStream) send(n int) error {
	for i := range n {
		if err := s.server.SendMsg(&s.messages[i%distinctRecords]); err != nil {
			return err
		}
	}
	return nil
}

func (s *grpcRecordStream) receive(n int) (tally recordTally, err error) {
	for tally.count < n && err == nil {
		err = s.client.RecvMsg(&tally)
	}
	return tally, err
}

// grpcBatchStream packs records into messages of a segment by hand.
type grpcBatchStream struct {
	grpcEnds
	records recordMaker
	partial []byte
}

// openGRPCBatch leaves gRPC at its default settings.
func openGRPCBatch(b *testing.B, records recordMaker, streams int) []recordStream {
	return grpcBatchStreams(records, openGRPC(b, listenLoopback(b), streams, nil, nil))
}

// openGRPCTuned adds wide fixed windows, large reads and writes, and a pool that does not clear.
func openGRPCTuned(b *testing.B, records recordMaker, streams int) []recordStream {
	const window = localWindow * segmentSize // for each stream; a wider one is no faster

	frames := &unzeroedPool{capacity: 16 << 10} // gRPC's largest HTTP/2 frame
	return grpcBatchStreams(records, openGRPC(b, listenLoopback(b), streams, []grpc.ServerOption{
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window * int32(streams)),
		grpc.ReadBufferSize(largeWrite),
		grpc.WriteBufferSize(largeWrite),
		experimental.BufferPool(frames),
	}, []grpc.DialOption{
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window * int32(streams)),
		grpc.WithReadBufferSize(largeWrite),
		grpc.WithWriteBufferSize(largeWrite),
		experimental.WithBufferPool(frames),
	}))
}

func grpcBatchStreams(records recordMaker, calls []grpcEnds) (streams []recordStream) {
	for _, ends := range calls {
		streams = append(streams, &grpcBatchStream{ends, records, make([]byte, 0, lengthSize+records.size)})
	}
	return streams
}

func (s *grpcBatchStream) send(n int) error {
	var message mem.BufferSlice
	for next := 0; next < n; {
		chunk := unzeroedSegments.Get(0)
		*chunk, next = s.records.pack(*chunk, next, n)
		// gRPC keeps the slice until it is written, then returns the chunk to the pool.
		message = mem.BufferSlice{mem.NewBuffer(chunk, unzeroedSegments)}
		if err := s.server.SendMsg(&message); err != nil {
			return err
		}
	}
	return nil
}

func (s *grpcBatchStream) receive(n int) (_ recordTally, err error) {
	scanner := recordScanner{partial: s.partial}
	for scanner.tally.count < n && err == nil {
		err = s.client.RecvMsg(&scanner)
	}
	return scanner.tally, err
}
