"""An MCP server whose tool definitions take thousands of tokens."""

from mcp.server import MCPServer

server = MCPServer("warehouse")
for index in range(10):
    description = f"Report the stock of aisle {index}. " + "Quantities are in whole units. " * 40
    server.add_tool(lambda: "12", f"get_stock_{index}", description=description)
server.run()
