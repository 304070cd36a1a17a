// Package fileserver is the server's half of moving images over HTTPS: it sends an
// announced image to another agent, and takes a pushed one. Each request needs
// a grant, which is asked for over NATS and covers one digest.
package fileserver

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"pve-operator/internal/agent/jobs"
	"pve-operator/internal/agent/transfer"
)

const headerLimit = 10 * time.Second

// Server is an agent's HTTPS server.
type Server struct {
	runner      *jobs.Runner
	certificate tls.Certificate
	grants      grants
}

// New returns a Server with a key of its own. The key is never stored: clients
// learn the certificate's fingerprint with each grant.
func New(runner *jobs.Runner) (*Server, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{DNSNames: []string{"pve-agent"}, NotBefore: time.Now(), NotAfter: time.Now().AddDate(10, 0, 0)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	return &Server{runner: runner, certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: key}}, nil
}

// Fingerprint returns what clients pin.
func (s *Server) Fingerprint() string { return transfer.Fingerprint(s.certificate.Certificate[0]) }

// Serve answers on listener until ctx ends, and returns once no request is under way.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("GET "+transfer.ImagePath, s.requireGrant(false, s.sendImage))
	mux.Handle("GET "+transfer.PushPath, s.requireGrant(true, s.sendOffset))
	mux.Handle("PUT "+transfer.PushPath, s.requireGrant(true, s.receivePush))
	var connections sync.WaitGroup
	httpServer := &http.Server{
		Handler:           mux,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: headerLimit,
		IdleTimeout:       headerLimit,
		MaxHeaderBytes:    8 << 10,
		ErrorLog:          slog.NewLogLogger(s.runner.Log.Handler(), slog.LevelDebug),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				connections.Add(1)
			case http.StateClosed:
				connections.Done()
			default:
			}
		},
	}
	defer context.AfterFunc(ctx, func() { _ = httpServer.Close() })()
	err := httpServer.Serve(tls.NewListener(listener, &tls.Config{MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{s.certificate}}))
	if !errors.Is(err, http.ErrServerClosed) {
		s.runner.Log.Error("no longer serving images", "error", err)
	}
	connections.Wait()
}
