package remote_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/headrace/headrace/exchange/remote"
	"github.com/headrace/headrace/internal/exchangetest"
)

// openToStalledTLS opens a connection to a peer that sends greeting, reads so many
// bytes, and then stalls. The pipe beneath has no room for TLS's closing alert.
func openToStalledTLS(t *testing.T, greeting []byte, reads int) (*remote.Conn, error) {
	const host = "headrace.test"
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)

	a, b := exchangetest.PipePair(t)
	go func() {
		theirs := tls.Server(b, &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}})
		_, _ = theirs.Write(greeting) // Open reports a failure
		_, _ = io.ReadFull(theirs, make([]byte, reads))
	}()
	ours := tls.Client(a, &tls.Config{RootCAs: roots, ServerName: host})
	require.NoError(t, ours.HandshakeContext(t.Context()))
	wrapped := struct{ net.Conn }{ours}
	return remote.Open(t.Context(), wrapped, exchangetest.Budget(t, budgetSegments, segmentSize), remote.DefaultConfig())
}

func TestStalledTLSPeerDoesNotHoldUpClosing(t *testing.T) {
	const slack = 100 * time.Millisecond
	bubble(t, "close", func(t *testing.T) {
		conn, err := openToStalledTLS(t, usualHello(), helloSize+len(batch(frame{})))
		require.NoError(t, err)
		start := time.Now()
		require.NoError(t, conn.Close())
		require.Less(t, time.Since(start), time.Second+slack)
	})
	bubble(t, "refused handshake", func(t *testing.T) {
		start := time.Now()
		_, err := openToStalledTLS(t, hello(2, 2*segmentSize, 1, time.Minute), helloSize)
		require.ErrorIs(t, err, remote.ErrHandshake)
		require.Less(t, time.Since(start), slack)
	})
}
