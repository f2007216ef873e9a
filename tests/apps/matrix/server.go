// net/http. With the argument "graceful" it calls Server.Shutdown on SIGTERM. See client.mjs for the protocol.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func handleRequest(writer http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/slow" {
		os.WriteFile("slow.started", nil, 0o600)
		time.Sleep(6 * time.Second)
	}
	body, _ := io.ReadAll(request.Body)
	fmt.Fprintln(writer, os.Getpid())
	if request.URL.Path != "/stream" {
		time.Sleep(20 * time.Millisecond)
		writer.Write(body)
		return
	}
	for index := 0; index < 4; index++ {
		time.Sleep(500 * time.Millisecond)
		writer.Write(body)
		writer.(http.Flusher).Flush()
	}
}

func main() {
	network, address := "tcp", "127.0.0.1:"+os.Getenv("APP_PORT")
	if path := os.Getenv("APP_SOCKET"); path != "" {
		network, address = "unix", path
		os.Remove(path)
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(handleRequest)}
	serve := func() error {
		if certificate := os.Getenv("APP_CERTIFICATE"); certificate != "" {
			return server.ServeTLS(listener, certificate, certificate)
		}
		return server.Serve(listener)
	}
	if len(os.Args) < 2 {
		log.Fatal(serve())
	}
	stopContext, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	go serve()
	<-stopContext.Done()
	server.Shutdown(context.Background())
}
