"""python main.py ADDRESS CLIENT work|steal"""

import sys

import databases
import migrations
import queues
import web

host, name, job = sys.argv[1:]
clients = web.CLIENTS | databases.CLIENTS | migrations.CLIENTS | queues.CLIENTS
clients[name](host, job == "steal")
