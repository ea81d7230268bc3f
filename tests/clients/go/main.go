// clients ADDRESS CLIENT work|steal
package main

import (
	"log"
	"os"
)

var clients = map[string]func(host string, steal bool){
	"nethttp":     withHTTP,
	"sql":         withSQL,
	"gorm":        withGORM,
	"automigrate": withAutoMigrate,
	"amqp091":     withAMQP,
}

func main() {
	clients[os.Args[2]](os.Args[1], os.Args[3] == "steal")
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool) {
	if !holds {
		log.Panic("a wrong answer")
	}
}
