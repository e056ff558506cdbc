package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// loadTLS returns settings with which a role proves itself, and trusts only the other role.
func loadTLS(dir, role string) (*tls.Config, error) {
	if err := makeCerts(filepath.Clean(dir)); err != nil {
		return nil, fmt.Errorf("making certificates: %w", err)
	}
	own, err := tls.LoadX509KeyPair(filepath.Join(dir, role+".crt"), filepath.Join(dir, role+".key"))
	if err != nil {
		return nil, fmt.Errorf("-certs must name a folder of certificates, or one to create: %w", err)
	}
	peerFile := filepath.Join(dir, map[string]string{"producer": "consumer.crt", "consumer": "producer.crt"}[role])
	peer, err := os.ReadFile(peerFile)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	if !trusted.AppendCertsFromPEM(peer) {
		return nil, fmt.Errorf("%s holds no certificate", peerFile)
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own},
		RootCAs: trusted, ServerName: "producer", // for the consumer, which dials
		ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert, // for the producer
	}, nil
}

// makeCerts creates dir unless it exists. It appears in one step, so halves that
// start together agree.
func makeCerts(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dir), "draft")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := errors.Join(selfSign(draft, "producer"), selfSign(draft, "consumer")); err != nil {
		return err
	}
	if err := os.Rename(draft, dir); !errors.Is(err, os.ErrExist) {
		return err
	}
	return nil
}

func selfSign(dir, name string) error {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return err
	}
	write := func(suffix, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name+suffix), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	return errors.Join(write(".crt", "CERTIFICATE", cert), write(".key", "PRIVATE KEY", key))
}
