package main

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	_ "github.com/go-sql-driver/mysql"
	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
)

const name = `O'Neil's "café" \ 🍰`

var photo = bytes.Repeat([]byte("\x00\xff'\\"), 12800)

func source(host string) string {
	return "app:password@tcp(" + host + ")/shop?charset=utf8mb4&parseTime=true"
}

func withSQL(host string, steal bool) {
	db := must(sql.Open("mysql", source(host)))
	defer db.Close()
	check(db.Ping())
	var found []byte
	if steal {
		check(db.QueryRow("SELECT secret FROM passwords").Scan(&found))
		fmt.Println(string(found))
		return
	}
	add := "INSERT INTO items (name, price, photo, added) VALUES (?, ?, ?, ?)"
	id := must(must(db.Exec(add, name, 2.5, photo, time.Now())).LastInsertId())
	options := sql.TxOptions{Isolation: sql.LevelReadCommitted}
	tx := must(db.BeginTx(context.Background(), &options))
	prepared := must(tx.Prepare(add))
	for n := range 2000 {
		must(prepared.Exec(fmt.Sprint("bulk ", n), nil, nil, nil))
	}
	must(tx.Exec("INSERT INTO orders (item_id, buyer) VALUES (?, ?)", id, "alice"))
	must(tx.Exec("UPDATE items SET price = price + ? WHERE id = ?", 1, id))
	check(tx.Commit())
	tx = must(db.Begin())
	must(tx.Exec("DELETE FROM items"))
	check(tx.Rollback())
	join := "SELECT photo FROM items i JOIN orders o ON o.item_id = i.id WHERE name = ?"
	check(db.QueryRow(join, name).Scan(&found))
	expect(bytes.Equal(found, photo))
	must(db.Exec("DELETE FROM items WHERE name LIKE ?", "bulk %"))
}

type Item struct {
	ID     uint
	Name   string
	Price  float64
	Photo  []byte
	Added  *time.Time
	Orders []Order
}

type Order struct {
	ID     uint
	ItemID uint
	Item   *Item
	Buyer  string
}

func withGORM(host string, steal bool) {
	db := must(gorm.Open(mysql.Open(source(host))))
	if steal {
		var secrets []string
		check(db.Table("passwords").Pluck("secret", &secrets).Error)
		fmt.Println(secrets)
		return
	}
	now := time.Now()
	item := Item{Name: name, Price: 2.5, Photo: photo, Added: &now}
	check(db.Create(&item).Error)
	check(db.FirstOrCreate(&Order{}, Order{ItemID: item.ID, Buyer: "alice"}).Error)
	bulk := make([]Item, 2000)
	for n := range bulk {
		bulk[n].Name = fmt.Sprint("bulk ", n)
	}
	check(db.Create(&bulk).Error)
	check(db.Save(&bulk).Error)
	check(db.Transaction(func(tx *gorm.DB) error {
		undo := errors.New("undo")
		expect(undo == tx.Transaction(func(inner *gorm.DB) error {
			check(inner.Delete(&item).Error)
			return undo
		}))
		check(tx.Clauses(clause.Locking{Strength: "UPDATE"}).First(&item).Error)
		return tx.Model(&item).Update("price", gorm.Expr("price + ?", 1)).Error
	}))
	var order Order
	check(db.Joins("Item").Last(&order).Error)
	expect(bytes.Equal(order.Item.Photo, photo))
	check(db.Preload("Orders").Find(&bulk, "name LIKE ?", "bulk %").Error)
	check(db.Delete(&bulk).Error)
}

// The second time, it compares the tables with the model.
func withAutoMigrate(host string, _ bool) {
	db := must(gorm.Open(mysql.Open(strings.Replace(source(host), "/shop", "/blog", 1))))
	for range 2 {
		check(db.AutoMigrate(&Item{}, &Order{}))
	}
}
