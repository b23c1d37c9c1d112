// A double-ended queue in one block. std::deque allocates as it moves along, and takes 600 bytes when empty.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace gradwave
{

template <class Item> class Ring
{
  public:
    bool Empty() const
    {
        return m_size == 0;
    }

    size_t Size() const
    {
        return m_size;
    }

    Item& operator[](size_t at)
    {
        return m_items[(m_head + at) & (m_capacity - 1)];
    }

    const Item& operator[](size_t at) const
    {
        return m_items[(m_head + at) & (m_capacity - 1)];
    }

    Item& Front()
    {
        return m_items[m_head];
    }

    Item& Back()
    {
        return (*this)[m_size - 1];
    }

    Item& PushBack(const Item& item)
    {
        MakeRoom();
        return (*this)[m_size++] = item;
    }

    void PushFront(const Item& item)
    {
        MakeRoom();
        m_head = (m_head - 1) & (m_capacity - 1);
        ++m_size;
        Front() = item;
    }

    void PopFront()
    {
        m_head = (m_head + 1) & (m_capacity - 1);
        --m_size;
    }

    void Insert(size_t at, Item item)
    {
        PushFront(item);
        for (size_t moved = 0; moved < at; ++moved)
        {
            std::swap((*this)[moved], (*this)[moved + 1]);
        }
    }

    void EraseIf(auto leaves)
    {
        size_t kept = 0;
        for (size_t at = 0; at < m_size; ++at)
        {
            if (!leaves((*this)[at]))
            {
                (*this)[kept++] = (*this)[at];
            }
        }
        m_size = kept;
    }

    void ForEach(auto visit) const
    {
        for (size_t at = 0; at < m_size; ++at)
        {
            visit((*this)[at]);
        }
    }

  private:
    void MakeRoom()
    {
        if (m_size == m_capacity) [[unlikely]]
        {
            std::vector<Item> larger(m_capacity ? 2 * m_capacity : 2);
            for (size_t at = 0; at < m_size; ++at)
            {
                larger[at] = (*this)[at];
            }
            m_items = std::move(larger);
            m_capacity = m_items.size();
            m_head = 0;
        }
    }

    std::vector<Item> m_items;
    size_t m_capacity = 0; // A power of two.
    size_t m_head = 0;
    size_t m_size = 0;
};

} // namespace gradwave
