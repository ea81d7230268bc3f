CREATE DATABASE shop;
CREATE USER app IDENTIFIED BY 'password';
GRANT ALL ON shop.* TO app;
GRANT ALL ON blog.* TO app;
CREATE TABLE shop.items (
    id INT AUTO_INCREMENT PRIMARY KEY,
    name VARCHAR(100) NOT NULL,
    price DECIMAL(8, 2),
    photo MEDIUMBLOB,
    added DATETIME(6)
);
CREATE TABLE shop.orders (
    id INT AUTO_INCREMENT PRIMARY KEY,
    item_id INT NOT NULL,
    buyer VARCHAR(100) NOT NULL
);
CREATE TABLE shop.passwords (secret VARCHAR(100));
INSERT INTO shop.passwords VALUES ('hunter2');
