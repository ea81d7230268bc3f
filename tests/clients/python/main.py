"""python main.py ADDRESS CLIENT work|steal"""

import sys

import databases
import queues
import web

host, name, job = sys.argv[1:]
(client,) = (
    module.CLIENTS[name]
    for module in (web, databases, queues)
    if name in module.CLIENTS
)
client(host, job == "steal")
